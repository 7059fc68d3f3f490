"""Opening a text file, and the limits that hold for a row of any of them."""

import gzip
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, TextIO

from charter.data_prep.errors import CharterError

Rows = Iterator[tuple[str, Any]]
"""(place, row). A row that cannot be parsed comes as a `BadRow`, so that it is counted with the others."""

MAX_ROW, MAX_DEPTH = 2**24, 100
TOO_LONG = f"a row is longer than the limit of {MAX_ROW:,} characters"
TOO_DEEP = f"lists and objects are nested deeper than the limit of {MAX_DEPTH}"
FENCE = re.compile(r"\s*(?:```|~~~)[`~]*[\w-]*\s*\Z")
"""A line that opens or closes a block of code in Markdown."""


def container(name: str) -> str:
    """A file name's suffix, less any `.gz`."""
    return Path(name.lower().removesuffix(".gz")).suffix


@contextmanager
def open_text(path: Path) -> Iterator[TextIO]:
    try:
        with (gzip.open if path.suffix.lower() == ".gz" else open)(path, "rt", encoding="utf-8-sig") as file:
            yield file
    except UnicodeDecodeError:
        raise CharterError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except (OSError, EOFError, zlib.error) as error:
        raise CharterError(f"Cannot read {path}: {getattr(error, 'strerror', None) or error}.") from None


def lines_of(path: Path) -> Iterator[str]:
    """A line past the limit is refused before the rest of it is read."""
    with open_text(path) as file:
        for number, line in enumerate(iter(partial(file.readline, MAX_ROW + 1), ""), 1):
            if len(line) > MAX_ROW:
                raise CharterError(f"{path}:{number}: {TOO_LONG}.")
            yield line


def unmarked_lines(path: Path) -> Iterator[str]:
    """Files that were joined end to end, gzipped or not, each bring their own byte-order mark."""
    return (line.removeprefix("\ufeff") for line in lines_of(path))


def filled_lines(path: Path) -> Iterator[tuple[int, str]]:
    """(number, line), for a file with a row on each line. A Markdown fence around them all is left out."""
    fenced = None
    for number, line in enumerate(unmarked_lines(path), 1):
        if line.strip():
            fenced = bool(FENCE.match(line)) if fenced is None else fenced
            if not (fenced and FENCE.match(line)):
                yield number, line


def unfenced(text: str, path: Path) -> str:
    """YAML without a Markdown fence around it all, and with its line numbers. A fence inside a value is indented."""
    lines = text.split("\n")
    if not (fences := [index for index, line in enumerate(lines) if FENCE.match(line) and not line[0].isspace()]):
        return text
    if len(fences) != 2 or any(map(str.strip, lines[: fences[0]] + lines[fences[1] + 1 :])):
        raise CharterError(f"{path}:{fences[0] + 1}: this is a Markdown fence. Keep only what is inside it.")
    return "\n".join("" if index in fences else line for index, line in enumerate(lines))
