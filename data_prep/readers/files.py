"""Containers: the rows of a file or a folder, each with the place where it stands."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from charter.data_prep.errors import CharterError, suggest
from charter.data_prep.readers import qa_text
from charter.data_prep.readers.arrow import dataset_rows, parquet_rows
from charter.data_prep.readers.json_rows import json_lines, json_rows
from charter.data_prep.readers.layouts import PROMPT_COLUMNS, TEXT_COLUMN, TYPE_COLUMN
from charter.data_prep.readers.tables import table_rows
from charter.data_prep.readers.text import Rows, container, filled_lines, open_text, unmarked_lines

_SNIFFED_CHARACTERS = 2**16
_PROSE = (".txt", ".md")


@dataclass(frozen=True)
class Sought:
    """What to look for inside a file."""

    running_text: bool = False
    columns: frozenset[str] = frozenset()
    """Those that the user has named."""
    split: str | None = None
    """The name of one list in a JSON object."""

    @property
    def headers(self) -> frozenset[str]:
        return self.columns | PROMPT_COLUMNS | {TYPE_COLUMN} | ({TEXT_COLUMN} if self.running_text else set())


_USUAL = Sought()


def _text(path: Path, sought: Sought) -> Rows:
    """Questions and answers, if it has their markers. If not, running text or a prompt on each line."""
    with open_text(path) as file:
        start = file.read(_SNIFFED_CHARACTERS)
    if qa_text.has_markers(start):
        rows = qa_text.exchanges(path)
    else:
        rows = qa_text.paragraphs(unmarked_lines(path)) if sought.running_text else filled_lines(path)
    yield from ((f"{path}:{number}", row) for number, row in rows)


READERS: dict[str, Callable[[Path, Sought], Rows]] = {
    **dict.fromkeys((".jsonl", ".ndjson"), lambda path, _: json_lines(path)),
    ".json": lambda path, sought: json_rows(path, sought.headers, sought.split),
    **dict.fromkeys((".csv", ".tsv"), lambda path, sought: table_rows(path, sought.headers)),
    ".txt": _text,
    ".parquet": lambda path, _: parquet_rows(path),
}


def file_rows(path: Path, sought: Sought = _USUAL) -> Rows:
    if sought.running_text and container(path.name) in _PROSE:
        return _text(path, sought)
    if container(path.name) not in READERS:
        raise CharterError(f"Cannot tell the format of {path}. Data files end in: {', '.join(READERS)}.")
    return READERS[container(path.name)](path, sought)


def folder_rows(folder: Path, split: str | None, sought: Sought = _USUAL) -> Rows:
    """The rows of a folder's data files: those named for `split`, else those named for "train", else all."""
    if (folder / "summary.json").exists() and (folder / "data.jsonl").exists():
        return file_rows(folder / "data.jsonl")
    if (folder / "dataset_dict.json").exists() or ((folder / "state.json").exists() and any(folder.glob("*.arrow"))):
        return _saved_rows(folder, split)
    every = (path.relative_to(folder) for path in sorted(folder.rglob("*")))
    visible = [path for path in every if not any(part.startswith(".") for part in path.parts)]
    # Beside files of rows, a text file is usually a note.
    files = [path for path in visible if container(path.name) in READERS.keys() - {".txt"}]
    word = re.compile(rf"(?<![^\W_]){re.escape(split or 'train')}(?![^\W_])", re.IGNORECASE)
    named = [path for path in files if word.search(str(path))]
    if sought.running_text and not files:  # A title may have any word in it, so a split is a whole name here.
        files = [path for path in visible if container(path.name) in _PROSE]
        named = [path for path in files if (split or "train") in (part.partition(".")[0] for part in path.parts)]
    chosen = named if named or split else files
    if not chosen:
        raise CharterError(f"{folder} has no data files" + (f" named for the split '{split}'." if split else "."))
    return (row for path in chosen for row in file_rows(folder / path, sought))


def _saved_rows(folder: Path, split: str | None) -> Rows:
    """What `save_to_disk` wrote: one data set, or one for each split."""
    from datasets import load_from_disk

    try:
        saved = load_from_disk(str(folder))
    except Exception as error:  # It passes on the errors of Arrow, JSON and the file system.
        raise CharterError(f"{folder} did not load as a saved data set: {error}") from None
    if not isinstance(saved, dict):
        if split and split not in (str(saved.split), folder.name):
            raise CharterError(f"{folder} holds one data set, and no split '{split}'. Leave 'split' out.")
        return dataset_rows(folder, saved)
    if (name := split or (next(iter(saved)) if len(saved) == 1 else "train")) not in saved:
        raise CharterError(f"{folder} has no split '{name}'. Pick one with split=NAME. {suggest(name, saved)}")
    return dataset_rows(folder / name, saved[name])
