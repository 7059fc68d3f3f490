"""The rows of CSV and TSV files. Every cell stays text, and an empty one is None."""

import csv
import re
from collections.abc import Iterator, Set
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from charter.data_prep.errors import CharterError
from charter.data_prep.readers.cells import BadRow, column_name, header_names
from charter.data_prep.readers.layouts import ANSWERING_COLUMNS
from charter.data_prep.readers.text import FENCE, MAX_ROW, TOO_LONG, Rows, lines_of

_MOST_TITLES = 1000
_DELIMITERS = "\t,;|"


@dataclass
class _Header:
    line: int
    delimiter: str
    names: list[str]
    fenced: bool
    """Whether the table is a block of code in Markdown."""

    def is_repeated_by(self, cells: list[str]) -> bool:
        """As in files that were joined end to end. A lone cell may be a prompt, though."""
        same = (column_name(cell.lstrip("\ufeff")) == name for cell, name in zip(cells, self.names, strict=True))
        return len(cells) == len(self.names) > 1 and all(same)

    def is_title_of(self, cells: list[str], headers: Set[str]) -> bool:
        """A title such as "Prompt" looks like a lone column's header, until the real one follows."""
        if sum(map(bool, self.names)) > 1:
            return False
        names = {column_name(name) for cell in cells for name in re.split(f"[{_DELIMITERS}]", cell)}
        return not names.isdisjoint(headers) and len(names & {*headers, *ANSWERING_COLUMNS, "id", "tag"}) > 1


def table_rows(path: Path, headers: Set[str]) -> Rows:
    """The rows under the first line that has one of `headers`."""
    csv.field_size_limit(MAX_ROW)
    lines = lines_of(path)
    header = _find_header(path, lines, headers)
    place, size = f"{path}:{header.line + 1}", 0

    def body() -> Iterator[str]:
        nonlocal size
        for line in lines:
            if header.fenced and not size and FENCE.match(line):  # Inside a row, a fence is part of a cell.
                if any(map(FENCE.match, lines)):
                    raise CharterError(f"{place}: a second block follows this one. Keep one table in a file.")
                return
            if (size := size + len(line)) > MAX_ROW:
                raise CharterError(f"{place}: {TOO_LONG}. Check the quotes.")
            yield line

    reader = csv.reader(body(), delimiter=header.delimiter, strict=True, skipinitialspace=True)
    is_first = True
    try:
        for cells in reader:
            if is_first and header.is_title_of(cells, headers):
                raise CharterError(f"{place}: this looks like the header. Delete line {header.line}, if it is a title.")
            is_first = is_first and not any(map(str.strip, cells))
            if any(map(str.strip, cells[len(header.names) :])):
                problem = f"more cells than the header has; put quotes around text with {header.delimiter!r}"
                yield place, BadRow(problem)
            elif any(map(str.strip, cells)) and not header.is_repeated_by(cells):
                filled = {name: cell for name, cell in zip(header.names, cells, strict=False) if cell.strip()}
                yield place, dict.fromkeys(header.names) | filled
            place, size = f"{path}:{header.line + reader.line_num + 1}", 0
    except csv.Error as error:
        raise CharterError(f"{place}: {error}. Check the quotes.") from None


def _find_header(path: Path, lines: Iterator[str], headers: Set[str]) -> _Header:
    """Read up to the first line that names a prompt column, which also shows what separates the cells."""
    widest = dict.fromkeys(_DELIMITERS, 0)  # Tab wins a tie, so that a lone column's text may hold commas.
    fenced, first, passed = False, "", ""
    for number, line in enumerate(islice(lines, _MOST_TITLES), 1):
        fenced, first = fenced != bool(FENCE.match(line)), first or line.strip()
        for delimiter in sorted(widest, key=line.count, reverse=True):
            names = [column_name(name) for name in next(csv.reader([line], delimiter=delimiter), [])]
            width = sum(map(bool, names))
            # Titles may come first. After a full row, though, a cell that says "question" is data.
            if not headers.isdisjoint(names) and (width > widest[delimiter] or width == widest[delimiter] == 1):
                return _Header(number, delimiter, header_names(names, f"{path}:{number}"), fenced)
            if not passed and not headers.isdisjoint(names):
                passed = f" If line {number} is the header, delete the lines above it, which look like rows."
            widest[delimiter] = max(widest[delimiter], width)
    raise CharterError(
        f"{path} must start with a header row that has one of: {', '.join(sorted(headers))}. It starts {first[:80]!r}. "
        f"If the prompt's column has another name, give it with columns.prompt=NAME.{passed}"
    )
