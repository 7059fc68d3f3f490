"""The private folder, inside the run folder, in which a job's script and nodes leave each other notes."""

import json
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from charter.launch.folder.files import write_json


class Meeting:
    def __init__(self, path: Path) -> None:
        self.path = path

    def notes(self, prefix: str) -> list[str]:
        """By listing the folder: NFS may go on saying for a minute that a file which was asked for is missing."""
        try:
            return sorted(path.name for path in self.path.glob(f"{prefix}*"))
        except OSError:  # A network file system's passing fault. The caller asks again.
            return []

    def write(self, name: str, /, **content: Any) -> None:
        write_json(self.path / name, content)

    def read(self, name: str) -> dict[str, Any]:
        return json.loads((self.path / name).read_text())


def wait_until(condition: Callable[[], object], seconds: float, every: float = 0.2) -> bool:
    """Whether `condition` came true in time."""
    deadline = time.monotonic() + seconds
    while not (met := condition()) and time.monotonic() < deadline:
        time.sleep(every)
    return bool(met)
