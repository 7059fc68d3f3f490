"""The run folder: what is in it, who may write to it, and which of its stages can be reused."""

import fcntl
import json
import logging
import os
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from importlib.metadata import distributions
from itertools import count
from pathlib import Path
from typing import Any

import yaml
from filelock import FileLock, Timeout

from charter.data_prep.errors import CharterError
from charter.data_prep.records import Samples
from charter.data_prep.settings import Stage
from charter.data_prep.sheet import write_sheet
from charter.launch.cluster.queue import latest_job
from charter.launch.folder.files import write_json
from charter.launch.recipe import Recipe, as_written
from charter.training.checkpoints import atomically

FORMAT = 1
_SCRIPT_LOCK, _SCRIPT_VARIABLE = ".script.lock", "CHARTER_RUN_FOLDER"
_LOCK_SECONDS = 1  # `charter status` holds the lock for an instant.
_RECORDED_PACKAGES = {"charter-align", "datasets", "deepspeed", "peft", "ray", "torch", "transformers", "wandb"}
# These change how a stage is carried out, and not what it makes.
_OPERATIONAL = {
    "workers",
    "zero_stage",
    "offload",
    "gradient_checkpointing",
    "micro_batch_tokens",
    "checkpoint_every",
    "max_drop_share",
    "max_logprob_gap",
    "automatic",
    "sheet",
}

log = logging.getLogger(__name__)


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path.resolve()

    def recipe(self) -> dict[str, Any] | None:
        """The resolved recipe of the latest run here, if there was one."""
        if not (path := self.path / "recipe.yaml").exists():
            return None
        try:
            saved = yaml.safe_load(path.read_bytes())
        except yaml.YAMLError:
            saved = None
        if not isinstance(saved, dict) or "format" not in saved:
            raise CharterError(
                f"{path} was not written by a run. A run needs a folder of its own: choose another --out."
            )
        if saved["format"] != FORMAT:
            raise CharterError(f"{self.path} has format {saved['format']}, and needs a later release of Charter.")
        return saved

    def require_recipe(self) -> dict[str, Any]:
        if (recipe := self.recipe()) is None:
            raise CharterError(f"{self.path} is not a run folder: it has no recipe.yaml.")
        return recipe

    def summary(self, stage: str) -> dict[str, Any]:
        """A stage's summary.json, or nothing if the stage has not ended."""
        path = self.path / stage / "summary.json"
        return json.loads(path.read_bytes()) if path.exists() else {}

    def is_done(self, stage: str) -> bool:
        return self.summary(stage).get("status") == "done"

    def stages(self, until: str | None = None) -> dict[str, str]:
        """The kind of each finished stage, in order, up to `until` or the first that is not finished."""
        kinds = {}
        for name, stage in (self.recipe() or {}).get("stages", {}).items():
            if not self.is_done(name):
                break
            kinds[name] = stage["kind"]
            if name == until:
                break
        return kinds

    def policy(self, until: str | None = None) -> Path | None:
        """The model of the last finished stage that trained one to write."""
        names = [name for name, kind in self.stages(until).items() if kind in ("pretrain", "sft", "dpo", "ppo")]
        return self.path / names[-1] / "model" if names else None

    def committed(self) -> set[Path]:
        """What a resumed run would not have to do again."""
        kinds = ("*/shards/**/[0-9]*.json", "*/checkpoints/step-*")
        done = {path for path in self.path.glob("*/summary.json") if self.is_done(path.parent.name)}
        return done.union(*map(self.path.glob, kinds))

    def is_in_use(self, lock: str = ".lock") -> bool:
        """Asked without writing, so that it works on a colleague's folder too."""
        try:
            with (self.path / lock).open() as file:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except OSError as error:
            return isinstance(error, BlockingIOError)
        return False

    @contextmanager
    def kept_for_a_script(self) -> Iterator[dict[str, str]]:
        """Within the block, only a process with the variables that this yields may claim the folder."""
        with FileLock(self.path / _SCRIPT_LOCK).acquire(timeout=_LOCK_SECONDS):
            yield {_SCRIPT_VARIABLE: str(self.path)}

    @contextmanager
    def claim(self, recipe: Recipe) -> Iterator[None]:
        """Lock the folder for one run of `recipe`, and record the recipe."""
        self.recipe()
        for name in recipe.stages:
            folder = self.path / name
            if folder.exists() and not (folder / "stage.json").exists():
                raise CharterError(f"{folder} was not written by a run. Move it, or choose another --out.")
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            lock = FileLock(self.path / ".lock").acquire(timeout=_LOCK_SECONDS)
        except Timeout:
            raise CharterError(f"Another run is using {self.path}.") from None
        with lock:
            if os.environ.get(_SCRIPT_VARIABLE) != str(self.path) and self.is_in_use(_SCRIPT_LOCK):
                raise CharterError(f"Another run is using {self.path}.")
            if (job := latest_job(self.path, unless=os.environ.get("SLURM_JOB_ID"))) and job.is_active:
                raise CharterError(f"Job {job.id} ({job.state}) has {self.path}. Wait for it, or scancel {job.id}.")
            versions = {d.name: d.version for d in distributions() if d.name in _RECORDED_PACKAGES}
            content = {"format": FORMAT, "versions": dict(sorted(versions.items())), **recipe.model_dump(mode="json")}
            with atomically(self.path / "recipe.yaml") as scratch:
                scratch.write_text(yaml.safe_dump(as_written(content), sort_keys=False, allow_unicode=True), "utf-8")
            yield

    def open_stage(self, name: str, stage: Stage, digests: Mapping[str, str]) -> Path | None:
        """Keep the stage's folder if it was made from the same settings and inputs. If not, return where it went."""
        folder, aside = self.path / name, None
        if folder.exists() and (
            changed := changed_keys(json.loads((folder / "stage.json").read_bytes()), stage, digests)
        ):
            aside = next(path for n in count(1) if not (path := self.path / "superseded" / f"{name}-{n}").exists())
            aside.parent.mkdir(exist_ok=True)
            folder.rename(aside)
            log.warning("%s is out of date (%s changed). Its earlier work is in %s.", name, ", ".join(changed), aside)
        if not folder.exists():
            with atomically(folder) as scratch:
                scratch.mkdir()
                write_json(scratch / "stage.json", {"settings": stage.model_dump(mode="json"), "inputs": digests})
        return aside

    def write_summary(self, name: str, summary: Mapping[str, Any]) -> None:
        write_json(self.path / name / "summary.json", summary)

    def offer_sheet(self, name: str, width: int) -> None:
        """Write a `generate` stage's answers as a sheet, unless it has one, which somebody may be filling in."""
        if not (path := self.path / name / "sheet.csv").exists():
            with atomically(path) as scratch, (self.path / name / "data.jsonl").open("rb") as lines:
                write_sheet(scratch, map(Samples.model_validate_json, lines), width)
        log.info("%s: copy %s, and rank each row's answers in the copy, with 1 for the best", name, path)

    def clear_scratch(self, name: str) -> None:
        """Delete what a finished stage needed only for resuming."""
        for scratch in ("shards", "checkpoints", "untrained"):
            shutil.rmtree(self.path / name / scratch, ignore_errors=True)


def changed_keys(saved: dict[str, Any], stage: Stage, digests: Mapping[str, str]) -> list[str]:
    """The keys that differ. Saved settings go through today's class, so a setting added since has its default."""
    if saved["settings"]["kind"] != stage.kind:
        return ["kind"]
    before = _flatten(type(stage).model_validate(saved["settings"]).model_dump()) | saved["inputs"]
    now = _flatten(stage.model_dump()) | dict(digests)
    keys = (key for key in before | now if key.rpartition(".")[2] not in _OPERATIONAL)
    return [key for key in keys if before.get(key) != now.get(key)]


def _flatten(settings: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in settings.items():
        flat |= _flatten(value, f"{prefix}{key}.") if isinstance(value, dict) else {prefix + key: value}
    return flat
