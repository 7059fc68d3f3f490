"""Asking W&B what it has of a run, without opening the run."""

import math
from dataclasses import dataclass, field
from typing import Any

from charter.data_prep.errors import CharterError
from charter.launch.recipe import WandbSettings


@dataclass(frozen=True)
class Held:
    url: str = ""
    is_running: bool = False
    last_step: int = -1
    summary: dict[str, Any] = field(default_factory=dict)
    media: frozenset[str] = frozenset()
    """The tables and plots whose files have arrived."""


class Server:
    def __init__(self, project: str, entity: str | None, seconds: float) -> None:
        import wandb

        self.seconds = seconds
        try:
            self._api = wandb.Api(timeout=math.ceil(seconds))
            entity = entity or self._api.settings["entity"] or self._api.default_entity
        except wandb.errors.UsageError as error:
            raise CharterError("You are not logged in to W&B. Run `wandb login`, or set WANDB_API_KEY.") from error
        except Exception as error:
            raise CharterError(f"W&B could not be reached, or refused the login: {error}") from error
        if not entity:
            raise CharterError("Your W&B account has no default entity. Name one with --entity.")
        self.settings = WandbSettings(mode="online", project=project, entity=entity)

    def held(self, run_id: str) -> Held:
        from wandb.apis.public.runs import RunNotFoundError

        self._api.flush()
        try:
            run = self._api.run(f"{self.settings.entity}/{self.settings.project}/{run_id}")
        except Exception as error:
            if isinstance(getattr(error, "exc", error), RunNotFoundError):  # The client wraps the cause.
                return Held()
            raise
        summary = run.summary_metrics
        paths = {key: value["path"] for key, value in summary.items() if isinstance(value, dict) and "path" in value}
        arrived = {file.name for file in run.files() if file.size} if paths else set()
        media = frozenset(key for key, path in paths.items() if path in arrived)
        return Held(run.url, run.state == "running", run.lastHistoryStep, summary, media)
