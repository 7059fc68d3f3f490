"""Text files that are more than a prompt a line: questions and answers between markers, and running text."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from charter.data_prep.errors import CharterError
from charter.data_prep.readers.cells import BadRow
from charter.data_prep.readers.text import MAX_ROW, TOO_LONG, unmarked_lines

QUESTION_END, ANSWER_END = "<VOP>", "<END>"
_MARKER = re.compile(f"({QUESTION_END}|{ANSWER_END})", re.IGNORECASE)
_MAX_DOCUMENT = 2**16


def has_markers(text: str) -> bool:
    """A prompt may mention a marker. A file of exchanges has lines that end on them."""
    ends = [
        bool(re.search(rf"{marker}\s*$", text, re.IGNORECASE | re.MULTILINE)) for marker in (QUESTION_END, ANSWER_END)
    ]
    return ends[0] or (ends[1] and QUESTION_END in text.upper())


def exchanges(path: Path) -> Iterator[tuple[int, Any]]:
    """(the line where it starts, a row). A missing marker spoils only the exchange that lacks it."""
    texts: list[str] = []
    text, start, size = "", 0, 0
    for number, line in enumerate(unmarked_lines(path), 1):
        if (size := size + len(line)) > MAX_ROW:
            raise CharterError(f"{path}:{start or number}: {TOO_LONG}. Check that it ends on {ANSWER_END}.")
        for piece in _MARKER.split(line):
            start = start or (number if piece.strip() else 0)
            if piece.upper() not in (QUESTION_END, ANSWER_END):
                text += piece
                continue
            texts, text = [*texts[:2], text], ""
            if piece.upper() == ANSWER_END:
                yield start, _exchange(texts)
                texts, start, size = [], 0, 0
    if start:
        yield start, BadRow(f"the file ends before this exchange's {ANSWER_END}")


def _exchange(texts: list[str]) -> Any:
    if len(texts) == 2:
        return {"messages": [{"role": "user", "content": texts[0]}, {"role": "assistant", "content": texts[1]}]}
    if len(texts) == 1:
        return BadRow(f"there is no {QUESTION_END} after the question")
    return BadRow(f"there is a second {QUESTION_END} before this exchange's {ANSWER_END}")


def paragraphs(lines: Iterable[str]) -> Iterator[tuple[int, Any]]:
    """(the line where it starts, a row). Text with no empty lines is cut between lines, so that memory is bounded."""
    text, start = "", 0
    for number, line in enumerate(lines, 1):
        if line.strip():
            text, start = text + line, start or number
        if text and (not line.strip() or len(text) > _MAX_DOCUMENT):
            yield start, {"text": text}
            text, start = "", 0
    if text:
        yield start, {"text": text}
