"""Atomic checkpoints: a folder has its final name only once everything in it is written."""

import json
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any


@contextmanager
def atomically(path: Path) -> Iterator[Path]:
    """Yields a scratch path, for a file or a folder, and moves it to `path` once it is safely on disk."""
    scratch = path.with_name(f".{path.name}.partial")
    path.parent.mkdir(parents=True, exist_ok=True)
    shutil.rmtree(scratch, ignore_errors=True)
    yield scratch
    for written in [scratch, *scratch.rglob("*")]:
        descriptor = os.open(written, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
    shutil.rmtree(path, ignore_errors=True)
    scratch.replace(path)


class Checkpoints:
    """Keeps the newest checkpoint. An older one is deleted only after its successor is complete."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def latest(self) -> tuple[Path, dict[str, Any]] | None:
        path = max(self.folder.glob("step-*"), key=lambda path: int(path.name.removeprefix("step-")), default=None)
        return (path, json.loads((path / "state.json").read_text())) if path else None

    @contextmanager
    def writing(self, step: int, state: dict[str, Any]) -> Iterator[Path]:
        path = self.folder / f"step-{step}"
        with atomically(path) as scratch:
            scratch.mkdir()
            yield scratch
            (scratch / "state.json").write_text(json.dumps(state))
        for other in self.folder.iterdir():
            if other != path:
                shutil.rmtree(other)
