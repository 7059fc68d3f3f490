"""Atomic checkpoints: a folder has its final name only once everything in it is written."""

import json
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any

_PROBE_BYTES = 2**20


class Paused(Exception):
    """The job's time is running out, and all its work so far is saved."""


@contextmanager
def atomically(path: Path) -> Iterator[Path]:
    """Yields a scratch path, for a file or a folder, and moves it to `path` once it is safely on disk."""
    scratch = path.with_name(f".{path.name}.partial")
    path.parent.mkdir(parents=True, exist_ok=True)
    _remove(scratch)
    try:
        yield scratch
        for written in [scratch, *scratch.rglob("*")]:
            _flush(written)
    except BaseException as error:
        try:
            if isinstance(error, Exception):  # torch and safetensors do not say that a write failed for lack of room.
                with TemporaryFile(dir=path.parent) as probe:
                    probe.write(bytes(_PROBE_BYTES))
        except OSError as cause:
            raise OSError(cause.errno, cause.strerror, str(path)) from error
        finally:
            _remove(scratch)
        raise
    if path.is_dir():  # Deleted in place, it could be left half there, under a name that says it is whole.
        _remove(old := path.with_name(f".{path.name}.old"))
        _remove(path.replace(old))
    _flush(scratch.replace(path).parent)


def _flush(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _remove(path: Path) -> None:
    shutil.rmtree(path, ignore_errors=True) if path.is_dir() else path.unlink(missing_ok=True)


class Checkpoints:
    """Keeps the newest checkpoint, and the one whose step is "kept" in its state. Others go once it is complete."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def at(self, step: int) -> Path:
        return self.folder / f"step-{step}"

    def latest(self) -> tuple[Path, dict[str, Any]] | None:
        path = max(self.folder.glob("step-*"), key=lambda path: int(path.name.removeprefix("step-")), default=None)
        return (path, json.loads((path / "state.json").read_text())) if path else None

    @contextmanager
    def writing(self, step: int, state: dict[str, Any]) -> Iterator[Path]:
        self._prune()  # What a killed run left would take the room that this needs.
        with atomically(self.at(step)) as scratch:
            scratch.mkdir()
            yield scratch
            (scratch / "state.json").write_text(json.dumps(state))
        self._prune()

    def _prune(self) -> None:
        newest, state = self.latest() or (None, {})
        for other in set(self.folder.glob("*")) - {newest, self.at(state.get("kept", 0))}:
            _remove(other)
