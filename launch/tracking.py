"""The one module that uses W&B. It works on its own thread, so neither an error nor a hang can stop training."""

import io
import logging
import queue
import threading
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from charter.data_prep.records import digest
from charter.launch.recipe import WandbSettings
from charter.launch.report.curves import sectioned
from charter.launch.report.exhibits import Exhibits

_CLOSE_SECONDS = 60
# A summary's other texts, such as stock phrases and errors, may quote a prompt or an answer.
_OWN_WORDS = {"kind", "status", "subject", "verdict", "picks", "title", "unit", "reason", "warnings"}

log = logging.getLogger(__name__)


class Tracker:
    """One W&B group for a run folder, with one W&B run for each stage."""

    def __init__(self, settings: WandbSettings, folder: Path) -> None:
        self._settings, self._folder = settings, folder
        self._run: Any = None
        self._kind = ""
        self._tasks: queue.SimpleQueue[Callable[[], object] | None] = queue.SimpleQueue()
        self._thread = threading.Thread(target=self._work, daemon=True)
        if settings.mode != "disabled":
            self._thread.start()

    @property
    def is_on(self) -> bool:
        return self._thread.is_alive()

    def start(self, stage: str, config: Mapping[str, Any]) -> None:
        self._kind = config["kind"]
        self._submit(lambda: self._start(stage, config))

    def log(self, line: Mapping[str, float]) -> None:
        grouped = {sectioned(self._kind, name): value for name, value in line.items()}
        self._submit(lambda: self._run.log(grouped))

    def show(self, exhibits: Exhibits) -> None:
        if exhibits.tables or exhibits.plots:
            section = {"evaluate": "evaluation", "audit": "audit"}.get(self._kind, "data")
            self._submit(lambda: self._show(section, exhibits))

    def finish(self, summary: Mapping[str, Any]) -> None:
        self._submit(lambda: self._run.summary.update(_without_quotes(summary)))
        self._submit(lambda: self._run.finish(exit_code=int(summary["status"] != "done")))

    def close(self) -> None:
        if self._thread.is_alive():
            self._submit(self._tear_down)
            self._tasks.put(None)
            self._thread.join(_CLOSE_SECONDS)
        if self._thread.is_alive():
            log.warning("W&B did not finish in %d seconds. Each stage's metrics.jsonl is complete.", _CLOSE_SECONDS)

    def _submit(self, task: Callable[[], object]) -> None:
        if self._thread.is_alive():
            self._tasks.put(task)

    def _work(self) -> None:
        try:
            while task := self._tasks.get():
                task()
        except Exception as error:
            log.warning("W&B failed, and the run goes on without it: %s", error)

    def _start(self, stage: str, config: Mapping[str, Any]) -> None:
        import wandb

        self._run = wandb.init(
            project=self._settings.project,
            entity=self._settings.entity,
            mode=self._settings.mode,
            group=f"{self._folder.name}-{digest(str(self._folder))[:6]}",
            name=stage,
            job_type=config["kind"],
            config=dict(config),
            dir=self._folder,
            reinit="create_new",
            # Send the settings and the metrics: not the console, the code, the command line or the machine's details.
            settings=wandb.Settings(
                silent=True,
                console="off",
                disable_git=True,
                save_code=False,
                x_disable_meta=True,
                x_disable_stats=True,
                x_disable_machine_info=True,
                x_save_requirements=False,
            ),
        )
        self._run.define_metric("*", step_metric="step")
        self._run.define_metric("time", hidden=True)

    def _show(self, section: str, exhibits: Exhibits) -> None:
        try:
            self._run.log(_media(section, exhibits))
        except Exception as error:  # Tables pass through a folder in the user's home. Curves do not, so they go on.
            log.warning("W&B did not take the tables and plots: %s", error)

    def _tear_down(self) -> None:
        if self._run is not None:
            import wandb

            if wandb.run is None:  # A program that calls Charter may have a run of its own on the same service.
                wandb.teardown()


def _media(section: str, exhibits: Exhibits) -> dict[str, Any]:
    import wandb
    from PIL import Image

    media: dict[str, Any] = {}
    for key, table in exhibits.tables.items():
        cells = [[str(cell) for cell in row] for row in table.rows]
        media[f"{section}/{key}"] = wandb.Table(columns=[*table.columns], data=cells)
    for key, plot in exhibits.plots.items():
        caption = f"{plot.title}. {plot.note}"
        media[f"{section}/{key}_plot"] = wandb.Image(Image.open(io.BytesIO(plot.png)), caption=caption)
    return media


def _without_quotes(summary: Mapping[str, Any]) -> dict[str, Any]:
    """The figures, and Charter's own words. A text under a key that is added later stays behind by default."""
    kept = {}
    for key, value in summary.items():
        if key == "stock_phrases":  # Its keys are the user's titles, which could be any of Charter's own.
            continue
        if isinstance(value, Mapping):
            if inner := _without_quotes(value):
                kept[key] = inner
        elif key in _OWN_WORDS or not _has_text(value):
            kept[key] = value
    return kept


def _has_text(value: Any) -> bool:
    if isinstance(value, Mapping | list | tuple):
        return any(map(_has_text, value.values() if isinstance(value, Mapping) else value))
    return isinstance(value, str)
