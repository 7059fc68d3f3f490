"""A run folder's JSON files. One of lines may have any length, and is read in bounded memory."""

import json
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from charter.training.checkpoints import atomically

Row = dict[str, Any]


def write_json(path: Path, content: Mapping[str, Any]) -> None:
    """Half a character, as in a file name that is not UTF-8, is written as its escape."""
    with atomically(path) as scratch:
        scratch.write_text(json.dumps(content, indent=2, ensure_ascii=False) + "\n", "utf-8", "backslashreplace")


def lines(path: Path) -> Iterator[bytes]:
    """The whole lines. A file may be missing, and one that is being written may end in half a line."""
    if path.exists():
        with path.open("rb") as file:
            yield from (line for line in file if line.endswith(b"\n") and line.strip())


def rows(path: Path) -> Iterator[Row]:
    return map(json.loads, lines(path))


def spread(path: Path, size: int, wanted: Callable[[Row], bool] | None = None) -> tuple[list[Row], int]:
    """At most `size` of the wanted rows, evenly spaced from the first to the last, and the number that there are."""

    def candidates() -> Iterator[bytes]:
        return (line for line in lines(path) if wanted is None or wanted(json.loads(line)))

    count = sum(1 for _ in candidates())
    places = {part * (count - 1) // (size - 1) for part in range(size)}
    return [json.loads(line) for place, line in enumerate(candidates()) if place in places], count
