"""A stage's metrics, sent to metrics.jsonl, to W&B and to the progress bar."""

import json
import threading
import time
from collections.abc import Mapping
from pathlib import Path

from charter.launch.console import StageProgress
from charter.launch.tracking import Tracker
from charter.training.checkpoints import atomically

_HEADLINES = ("reward", "kl", "loss", "accuracy", "kept")
_TOTAL = ".steps"


class StageJournal:
    def __init__(self, folder: Path, tracker: Tracker, progress: StageProgress, pause: threading.Event) -> None:
        self._path, self._tracker, self._progress, self._pause = folder / "metrics.jsonl", tracker, progress, pause

    @property
    def pausing(self) -> bool:
        return self._pause.is_set()

    def begin(self, done: int, total: int) -> None:
        """Forget the steps that will be done again, so that each has one line, and replay the rest to W&B."""
        written = self._path.read_text().split("\n")[:-1] if self._path.exists() else []  # The end may be half a line.
        kept = [line for line in map(json.loads, written) if line["step"] <= done]
        with atomically(self._path) as scratch:
            scratch.write_text("".join(json.dumps(line) + "\n" for line in kept))
        with atomically(self._path.with_name(_TOTAL)) as scratch:
            scratch.write_text(f"{total}\n")
        for line in kept:
            self._tracker.log(line)
        self._progress.begin(done, total)

    def log(self, step: int, metrics: Mapping[str, float]) -> None:
        line = {"step": step, "time": time.time(), **metrics}
        with self._path.open("a") as file:
            file.write(json.dumps(line) + "\n")
        self._tracker.log(line)
        self._progress.advance(step, headlines(metrics))


def headlines(metrics: Mapping[str, float | None]) -> str:
    return "  ".join(f"{name} {metrics[name]:.4g}" for name in _HEADLINES if metrics.get(name) is not None)


def read_total(stage: Path) -> int | None:
    """How many steps the stage has in all, once it has begun."""
    return int((stage / _TOTAL).read_text()) if (stage / _TOTAL).exists() else None
