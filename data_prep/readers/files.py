"""Containers: the rows of a file, a folder or a Hub data set, each with the place where it stands."""

import csv
import gzip
import json
import re
import zlib
from collections.abc import Callable, Iterator, Set
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TextIO

from charter.data_prep.errors import CharterError
from charter.data_prep.readers import qa_text
from charter.data_prep.readers.shapes import PROMPT_COLUMNS, TEXT_COLUMN, TYPE_COLUMN, BadRow, column_name

Rows = Iterator[tuple[str, Any]]
"""(place, row). A row that cannot be parsed comes as a `BadRow`, so that it is counted with the others."""

_MAX_CELL, _SNIFFED_CHARACTERS = 2**24, 2**16
_HEADERS = frozenset({*PROMPT_COLUMNS, TYPE_COLUMN})
_PROSE = (".txt", ".md")


@contextmanager
def open_text(path: Path) -> Iterator[TextIO]:
    try:
        with (gzip.open if path.suffix.lower() == ".gz" else open)(path, "rt", encoding="utf-8-sig") as file:
            yield file
    except UnicodeDecodeError:
        raise CharterError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except (OSError, EOFError, zlib.error) as error:
        raise CharterError(f"Cannot read {path}: {getattr(error, 'strerror', None) or error}.") from None


def _json_lines(path: Path) -> Rows:
    with open_text(path) as file:
        for number, line in enumerate(file, 1):
            if line.strip():
                try:
                    row = json.loads(line)
                except (ValueError, RecursionError) as error:
                    row = BadRow(f"not valid JSON ({getattr(error, 'msg', error)})")
                yield f"{path}:{number}", row


def _json(path: Path) -> Rows:
    try:
        with open_text(path) as file:
            content = json.load(file)
    except (ValueError, RecursionError) as error:
        if getattr(error, "msg", "") != "Extra data":
            raise CharterError(f"{path} is not valid JSON: {error}.") from None
        yield from _json_lines(path)  # `datasets` writes JSON Lines under this suffix.
        return
    for number, row in enumerate(content if isinstance(content, list) else [content], 1):
        yield f"{path}, row {number}", row


def _text(path: Path, running: bool = False) -> Rows:
    """Questions and answers, if it has their markers. If not, running text or a prompt on each line."""
    with open_text(path) as file:
        start = file.read(_SNIFFED_CHARACTERS)
        file.seek(0)
        if qa_text.has_markers(start):
            rows = qa_text.exchanges(file)
        else:
            rows = (
                qa_text.paragraphs(file) if running else ((n, line) for n, line in enumerate(file, 1) if line.strip())
            )
        yield from ((f"{path}:{number}", row) for number, row in rows)


def _table(path: Path, headers: Set[str] = _HEADERS) -> Rows:
    csv.field_size_limit(_MAX_CELL)
    with open_text(path) as file:
        skipped, delimiter, header = _find_header(path, file, headers)
        reader = csv.reader(file, delimiter=delimiter, strict=True, skipinitialspace=True)
        place = f"{path}:{skipped + 1}"
        try:
            for cells in reader:
                if any(map(str.strip, cells[len(header) :])):
                    yield place, BadRow(f"more cells than the header has; put quotes around text with {delimiter!r}")
                elif any(map(str.strip, cells)):
                    yield place, {name: cell for name, cell in zip(header, cells, strict=False) if cell.strip()}
                place = f"{path}:{skipped + reader.line_num + 1}"  # Where the next row starts, however long it is.
        except csv.Error as error:
            raise CharterError(f"{place}: {error}. Check the quotes.") from None


def _find_header(path: Path, file: TextIO, headers: Set[str]) -> tuple[int, str, list[str]]:
    """Read up to the first line that names a prompt column, which also shows what separates the cells."""
    widest = dict.fromkeys("\t,;|", 0)  # Tab wins a tie, so that a lone column's text may hold commas.
    for number, line in enumerate(file, 1):
        for delimiter in sorted(widest, key=line.count, reverse=True):
            names = [column_name(name) for name in next(csv.reader([line], delimiter=delimiter), [])]
            width = sum(map(bool, names))
            # Titles may come first. After a full row, though, a cell that says "question" is data.
            if not headers.isdisjoint(names) and (width > widest[delimiter] or width == widest[delimiter] == 1):
                if twice := next((name for name in names if name and names.count(name) > 1), None):
                    raise CharterError(f"{path}:{number}: two columns are named '{twice}'.")
                return number, delimiter, names
            widest[delimiter] = max(widest[delimiter], width)
    raise CharterError(f"{path} must start with a header row that has one of: {', '.join(sorted(PROMPT_COLUMNS))}.")


def _parquet(path: Path) -> Rows:
    from pyarrow import ArrowException, parquet

    try:
        rows = (row for batch in parquet.ParquetFile(path).iter_batches() for row in batch.to_pylist())
        yield from ((f"{path}, row {number}", row) for number, row in enumerate(rows, 1))
    except (ArrowException, OSError) as error:
        raise CharterError(f"Cannot read {path}: {error}") from None


READERS: dict[str, Callable[[Path], Rows]] = {
    ".jsonl": _json_lines,
    ".ndjson": _json_lines,
    ".json": _json,
    ".csv": _table,
    ".tsv": _table,
    ".txt": _text,
    ".parquet": _parquet,
}


def container(name: str) -> str:
    """A file name's suffix, less any `.gz`."""
    return Path(name.lower().removesuffix(".gz")).suffix


def file_rows(path: Path, running_text: bool = False) -> Rows:
    if running_text and container(path.name) in _PROSE:
        return _text(path, running=True)
    if running_text and READERS.get(container(path.name)) is _table:
        return _table(path, _HEADERS | {TEXT_COLUMN})
    if container(path.name) not in READERS:
        raise CharterError(f"Cannot tell the format of {path}. Data files end in: {', '.join(READERS)}.")
    return READERS[container(path.name)](path)


def folder_rows(folder: Path, split: str | None, running_text: bool = False) -> Rows:
    """The rows of a folder's data files: those named for `split`, else those named for "train", else all."""
    if (folder / "summary.json").exists() and (folder / "data.jsonl").exists():
        return file_rows(folder / "data.jsonl")
    every = (path.relative_to(folder) for path in sorted(folder.rglob("*")))
    visible = [path for path in every if not any(part.startswith(".") for part in path.parts)]
    # Beside files of rows, a text file is usually a note.
    files = [path for path in visible if container(path.name) in READERS.keys() - {".txt"}]
    word = re.compile(rf"(?<![^\W_]){re.escape(split or 'train')}(?![^\W_])", re.IGNORECASE)
    named = [path for path in files if word.search(str(path))]
    if running_text and not files:  # A title may have any word in it, so a split is a whole name here.
        files = [path for path in visible if container(path.name) in _PROSE]
        named = [path for path in files if (split or "train") in (part.partition(".")[0] for part in path.parts)]
    chosen = named if named or split else files
    if not chosen:
        raise CharterError(f"{folder} has no data files" + (f" named for the split '{split}'." if split else "."))
    return (row for path in chosen for row in file_rows(folder / path, running_text))


def hub_rows(name: str, split: str | None, data_dir: str | None) -> Rows:
    from datasets import load_dataset

    try:
        dataset = load_dataset(name, data_dir=data_dir, split=split or "train")
    except Exception as error:  # `datasets` and the Hub client share no base class for their errors.
        raise CharterError(f"'{name}' is not a file, and did not load as a Hub data set: {error}") from None
    return ((f"{name}, row {number}", row) for number, row in enumerate(dataset, 1))
