"""Reading JSON Lines files of any length in bounded memory."""

import json
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

Row = dict[str, Any]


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
