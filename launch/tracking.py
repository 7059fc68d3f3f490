"""The one module that uses W&B. It works on its own thread, so neither an error nor a hang can stop training."""

import logging
import queue
import threading
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from charter.data_prep.records import digest
from charter.launch.recipe import WandbSettings

_CLOSE_SECONDS = 60

log = logging.getLogger(__name__)


class Tracker:
    """One W&B group for a run folder, with one W&B run for each stage."""

    def __init__(self, settings: WandbSettings, folder: Path) -> None:
        self._settings, self._folder = settings, folder
        self._run: Any = None
        self._tasks: queue.SimpleQueue[Callable[[], object] | None] = queue.SimpleQueue()
        self._thread = threading.Thread(target=self._work, daemon=True)
        if settings.mode != "disabled":
            self._thread.start()

    def start(self, stage: str, config: Mapping[str, Any]) -> None:
        self._submit(lambda: self._start(stage, config))

    def log(self, line: Mapping[str, float]) -> None:
        self._submit(lambda: self._run.log(dict(line)))

    def finish(self, summary: Mapping[str, Any]) -> None:
        self._submit(lambda: self._run.summary.update(dict(summary)))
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

    def _tear_down(self) -> None:
        if self._run is not None:
            import wandb

            if wandb.run is None:  # A program that calls Charter may have a run of its own on the same service.
                wandb.teardown()
