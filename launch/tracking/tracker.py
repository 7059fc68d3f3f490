"""Sending a run to W&B as it goes. It works on its own thread, so neither an error nor a hang can stop training."""

import logging
import queue
import shutil
import threading
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from charter.launch.folder.files import rows
from charter.launch.recipe import WandbSettings
from charter.launch.report.exhibits import Exhibits
from charter.launch.tracking.identity import identify, pin
from charter.launch.tracking.session import session
from charter.launch.tracking.stage_run import StageRun, media

_CLOSE_SECONDS = 60
# For opening or finishing a run. Without a limit, W&B's exit hook would wait for a dead server for ever.
_PATIENCE_SECONDS = 45
_REMEDY = "`charter sync` uploads what is missing."

log = logging.getLogger(__name__)


class Tracker:
    """One W&B group for a run folder, with one W&B run for each stage, however often the stage is resumed."""

    def __init__(self, settings: WandbSettings, folder: Path) -> None:
        self._settings, self._folder = settings, folder
        self._run: StageRun | None = None
        self._stage, self._kind = folder, ""
        self._tasks: queue.SimpleQueue[Callable[[], object] | None] = queue.SimpleQueue()
        self._thread = threading.Thread(target=self._work, daemon=True)
        if settings.mode != "disabled":
            self._thread.start()

    @property
    def is_on(self) -> bool:
        return self._thread.is_alive()

    def start(self, stage: str, config: Mapping[str, Any]) -> None:
        self._submit(lambda: self._start(stage, config))

    def log(self, line: Mapping[str, float]) -> None:
        """A step that the stage's W&B run has already is left out."""
        self._with_run(lambda run: run.log(line))

    def show(self, exhibits: Exhibits) -> None:
        self._with_run(lambda run: self._show(run, exhibits))

    def finish(self, summary: Mapping[str, Any]) -> None:
        self._with_run(lambda run: self._finish(run, summary))

    def close(self) -> None:
        if self._thread.is_alive():
            self._tasks.put(None)
            self._thread.join(_CLOSE_SECONDS)
        if self._thread.is_alive():
            log.warning("W&B did not finish in %d seconds. %s", _CLOSE_SECONDS, _REMEDY)

    def _submit(self, task: Callable[[], object]) -> None:
        if self._thread.is_alive():
            self._tasks.put(task)

    def _with_run(self, task: Callable[[StageRun], None]) -> None:
        self._submit(lambda: task(self._run) if self._run else None)

    def _work(self) -> None:
        with session(self._folder):
            while task := self._tasks.get():
                try:
                    task()
                except Exception as error:
                    log.warning("W&B failed in %s, and the run goes on. %s (%s)", self._stage.name, _REMEDY, error)
                    if self._run:
                        self._run.abandon()
                    self._run = None  # The next stage tries again: the fault may have passed, or be this run's alone.

    def _start(self, name: str, config: Mapping[str, Any]) -> None:
        self._stage, self._kind = self._folder / name, config["kind"]
        pin(self._stage)
        identity = identify(self._stage)
        self._run = StageRun(self._settings, identity, name, config, self._folder, _PATIENCE_SECONDS)
        # This attempt replays the whole curve, so earlier pieces could only repeat it or overwrite it with less.
        for piece in self._folder.glob(f"wandb/offline-run-*-{identity.id}*"):
            if piece.name != self._run.piece.name:
                shutil.rmtree(piece, ignore_errors=True)

    def _show(self, run: StageRun, exhibits: Exhibits) -> None:
        try:
            run.show(media(self._kind, exhibits))
        except Exception as error:  # The summary does not need what tables need, so it is still sent.
            log.warning("W&B did not take the tables and plots: %s", error)

    def _finish(self, run: StageRun, summary: Mapping[str, Any]) -> None:
        for line in rows(self._stage / "metrics.jsonl"):  # An attempt may end before its journal has replayed them.
            run.log(line)
        run.finish(summary)
