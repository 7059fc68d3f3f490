"""The rows of JSON and JSON Lines files, read one at a time.

A file is walked here and each row is parsed by `json`, so that a row has a line number and a limit, and reads the same
in both formats.
"""

import json
import re
from collections.abc import Iterator, Set
from pathlib import Path
from typing import Any, TextIO

from charter.data_prep.errors import CharterError, counted, suggest
from charter.data_prep.readers.cells import BadRow, column_name, header_names, is_turn
from charter.data_prep.readers.layouts import DIALOGUE_COLUMNS
from charter.data_prep.readers.text import FENCE, MAX_DEPTH, MAX_ROW, TOO_DEEP, TOO_LONG, Rows, filled_lines, open_text
from charter.data_prep.shelf import Shelf

_CHUNK = 2**16
_LONGEST_WORD = 32
"""This near the end of what was read, a number or a word such as `null` may be cut in two."""
_NOT_SPACE = re.compile(r"[^ \t\n\r]")
_DECODER = json.JSONDecoder()
_TURN_COLUMNS = ("turns", *DIALOGUE_COLUMNS)
_LISTS_OF_ROWS = ("data", "rows", "train", "test", "prompts", "instructions", "questions")


def json_lines(path: Path) -> Rows:
    for number, line in filled_lines(path):
        if number == 1 and line.strip() == "[":
            raise CharterError(f"{path} holds one JSON list, and not a row on each line. End its name in .json.")
        try:
            row = json.loads(line)
        except ValueError as error:
            row = BadRow(f"not valid JSON ({getattr(error, 'msg', error)})")
        except RecursionError:
            row = BadRow(TOO_DEEP)
        yield f"{path}:{number}", BadRow(TOO_DEEP) if _too_deep(row, line) else row


def json_rows(path: Path, headers: Set[str], split: str | None) -> Rows:
    """The items of a list, or the rows of an object. `headers` are the columns that show what a row is."""
    with open_text(path) as file:
        cursor = _Cursor(file, path)
        cursor.skip_fence()
        if cursor.peek() == "[" and not split:
            yield from cursor.items()
            cursor.skip_fence()
            cursor.take("")
            return
        members = cursor.members() if cursor.peek() == "{" else None
        if members is None and not split:
            cursor.value()
        cursor.skip_fence()
        if split or (members is not None and not cursor.peek()):
            yield from _object_rows(members or {}, path, headers, split)
        else:
            yield from json_lines(path)  # `datasets` writes JSON Lines under this suffix.


def _object_rows(members: dict[str, Any], path: Path, headers: Set[str], split: str | None) -> Rows:
    """An object is one row, or has the cells of each column, or has lists of rows under names of its own."""
    lists = {name: value for name, value in members.items() if isinstance(value, Shelf) and value}
    known = [name for name in members if column_name(name) in {*headers, *_TURN_COLUMNS}]
    firsts = [lists[name][0][1] for name in known if name in lists]
    if not split and (rows := _pandas_rows(members, path, known, headers)):
        yield from rows
    elif not split and (not lists or len(firsts) < len(known) or any(map(is_turn, firsts)) or known == ["turns"]):
        if rival := next((name for name in lists if name not in known and _holds_rows(name, lists[name][0][1])), None):
            raise CharterError(
                f"{path} has a row's '{known[0]}', and a list '{rival}' that may hold rows. To read those without "
                f"'{known[0]}', add split={rival}. If the object is one row, put [ and ] around it."
            )
        yield f"{path}:1", {name: _unshelved(member) for name, member in members.items()}
    elif not split and known and not isinstance(firsts[0], dict):
        if len({len(column) for column in lists.values()}) > 1:
            lengths = ", ".join(f"'{name}' has {len(column)}" for name, column in lists.items())
            raise CharterError(f"{path}: the lists are columns, so they need the same length, but {lengths}.")
        for cells in zip(*lists.values(), strict=True):
            row = dict(zip(lists, cells, strict=True))
            yield row[known[0]][0], members | {name: cell for name, (_, cell) in row.items()}
    elif (name := split or (next(iter(lists)) if len(lists) == 1 else "train")) in lists:
        yield from lists[name]
    elif not lists:
        raise CharterError(f"'split' picks one list of a JSON object, and {path} has none.")
    elif split:
        raise CharterError(f"{path} has no list named '{split}'. {suggest(split, lists)}")
    else:
        raise CharterError(
            f"{path} has the lists {', '.join(lists)}. If each holds rows, pick one with split={next(iter(lists))}. "
            f"If they are columns, name the prompt's with columns.prompt={next(iter(lists))}."
        )


def _holds_rows(name: str, first: Any) -> bool:
    """Of the objects in lists, only messages and Self-Instruct's instances are read as part of a row."""
    has_objects = isinstance(first, dict) and not is_turn(first) and column_name(name) != "instances"
    return has_objects or column_name(name) in _LISTS_OF_ROWS


def _pandas_rows(members: dict[str, Any], path: Path, known: list[str], headers: Set[str]) -> Rows | None:
    """The rows of an object in one of the layouts of `to_json`. `known` are its keys that name a prompt's column."""
    all_objects = all(isinstance(member, dict) for member in members.values())
    if known and all_objects:
        keys = members[known[0]]
        return ((f"{path}, row {key}", {name: column.get(key) for name, column in members.items()}) for key in keys)
    if known:
        return None
    if members.keys() - {"index"} == {"columns", "data"} and all(isinstance(m, Shelf) for m in members.values()):
        names = header_names(map(str, _unshelved(members["columns"])), str(path))
        return ((place, _under(names, cells)) for place, cells in members["data"])
    names_inside = {column_name(name) for row in members.values() for name in row} if all_objects else set()
    if all(map(str.isdecimal, members)) or names_inside & {*headers, *_TURN_COLUMNS}:
        return ((f"{path}, row {key}", _unshelved(row)) for key, row in members.items())
    return None


def _under(names: list[str], cells: Any) -> Any:
    if isinstance(cells, list):
        if len(cells) != len(names):
            return BadRow(
                f"'columns' has {counted(len(names), 'name')}, and this row has {counted(len(cells), 'cell')}"
            )
        return dict(zip(names, cells, strict=True))
    return cells


def _unshelved(member: Any) -> Any:
    return [item for _, item in member] if isinstance(member, Shelf) else member


def _too_deep(row: Any, text: str) -> bool:
    if text.count("[") + text.count("{") <= MAX_DEPTH:
        return False
    level: list[Any] = [[row]]
    for _ in range(MAX_DEPTH + 1):
        nested = (value.values() if isinstance(value, dict) else value for value in level)
        level = [value for values in nested for value in values if isinstance(value, list | dict)]
    return bool(level)


class _Cursor:
    """A place in a JSON file, of which it holds little more than one value."""

    def __init__(self, file: TextIO, path: Path) -> None:
        self._file, self._path = file, path
        self._text, self._at, self._line, self._ended = "", 0, 1, False

    def items(self) -> Rows:
        for number in self._each("[", "]"):
            yield f"{self._path}:{self._line}, row {number}", self.value()

    def members(self) -> dict[str, Any]:
        """An object, with each of its lists on a shelf of (place, item)."""
        members: dict[str, Any] = {}
        for _ in self._each("{", "}"):
            if self.peek() != '"':
                self.take('"')
            if (name := self.value()) in members:
                raise CharterError(f"{self._path}:{self._line}: '{name}' is given twice.")
            self.take(":")
            members[name] = Shelf(self.items()) if self.peek() == "[" else self.value()
        return members

    def value(self) -> Any:
        self.peek()
        while True:
            cause = None
            try:
                value, end = _DECODER.raw_decode(self._text, self._at)
            except json.JSONDecodeError as error:
                cause, end = error.msg, len(self._text) if error.msg.startswith("Unterminated") else error.pos
            except RecursionError:
                raise CharterError(f"{self._path}:{self._line}: {TOO_DEEP}.") from None
            except ValueError as error:
                raise self._invalid(str(error)) from None
            if end - self._at > MAX_ROW:
                raise CharterError(f"{self._path}:{self._line}: {TOO_LONG}.")
            if self._ended or end < len(self._text) - _LONGEST_WORD:
                break
            self._read_more()
        text = self._move(end)
        if cause:
            raise self._invalid(cause.removesuffix(" starting at").removesuffix(" at"))
        return BadRow(TOO_DEEP) if _too_deep(value, text) else value

    def peek(self) -> str:
        """The next character that is not white space, or none at the end of the file."""
        while not (found := _NOT_SPACE.search(self._text, self._at)):
            self._move(len(self._text))
            if self._ended:
                return ""
            self._read_more()
        self._move(found.start())
        return found[0]

    def skip_fence(self) -> None:
        if self.peek() in ("`", "~"):
            self._read_more()
            if FENCE.match(line := self._text.partition("\n")[0]):
                self._move(len(line))

    def take(self, *signs: str) -> str:
        if (sign := self.peek()) not in signs:
            raise self._invalid("Expecting " + " or ".join(repr(own) if own else "the file's end" for own in signs))
        self._at += len(sign)
        return sign

    def _each(self, opening: str, closing: str) -> Iterator[int]:
        """Stops before each entry, which the caller then reads."""
        self.take(opening)
        number, sign = 0, self.take(closing) if self.peek() == closing else ","
        while sign == ",":
            self.peek()
            yield (number := number + 1)
            sign = self.take(",", closing)

    def _move(self, to: int) -> str:
        passed, self._at = self._text[self._at : to], to
        self._line += passed.count("\n")
        return passed

    def _read_more(self) -> None:
        rest = self._text[self._at :]
        more = self._file.read(max(_CHUNK, len(rest)))  # Doubling keeps the retries on a long row few.
        self._text, self._at, self._ended = rest + more, 0, not more

    def _invalid(self, cause: str) -> CharterError:
        rest = self._text[self._at : self._at + _LONGEST_WORD].partition("\n")[0]
        found = f"at {rest!r}" if rest else "where the text ends"
        return CharterError(f"{self._path} is not valid JSON at line {self._line}: {cause}, {found}.")
