"""What the user watches: messages and progress, on standard error."""

import logging
import time
from datetime import timedelta

from rich.console import Console
from rich.progress import BarColumn, Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

# Markup is off because messages quote users' and models' text.
console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)

_QUIET_SECONDS = 20

log = logging.getLogger(__name__)


class ConsoleHandler(logging.Handler):
    """A reader's warning is shown once, however many stages read its file."""

    def __init__(self) -> None:
        super().__init__()
        self._shown: set[str] = set()

    def emit(self, record: logging.LogRecord) -> None:
        if (message := record.getMessage()) not in self._shown:
            console.print(message, style="yellow" if record.levelno >= logging.WARNING else None)
        if record.name.startswith("charter.data_prep.readers"):
            self._shown.add(message)


class StageProgress:
    """A live bar on a terminal. In a log file, a line every so often."""

    def __init__(self, name: str) -> None:
        self._name = name
        columns = SpinnerColumn(), BarColumn(), TimeElapsedColumn(), TextColumn("{task.description}", markup=False)
        self._bar = Progress(*columns, console=console, transient=True, disable=not console.is_terminal)
        self._task = self._bar.add_task(f"{name}: loading", total=None)
        self._first = self._total = 0
        self._began = self._printed = time.monotonic()
        self._bar.start()

    def begin(self, done: int, total: int) -> None:
        self._first, self._total, self._began = done, total, time.monotonic()
        self._bar.update(self._task, completed=done, total=total, description=f"{self._name} {done}/{total}")
        if done:
            log.info("%s: resuming at %d/%d", self._name, done, total)

    def advance(self, done: int, note: str) -> None:
        now = time.monotonic()
        left = timedelta(seconds=round((now - self._began) / (done - self._first) * (self._total - done)))
        text = f"{self._name} {done}/{self._total}, about {left} left  {note}".rstrip()
        self._bar.update(self._task, completed=done, description=text)
        if not console.is_terminal and now - self._printed > _QUIET_SECONDS:
            self._printed = now
            log.info("%s", text)

    def close(self) -> None:
        if console.is_terminal:
            self._bar.stop()
