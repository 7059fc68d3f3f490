"""A table of figures that are already in words, so that the page, the cards, W&B and the terminal agree."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

Results = Mapping[str, Any]
"""A stage's `results`, or a part of them."""


@dataclass(frozen=True)
class Mark:
    verdict: str
    """better or worse for a change; passed, inconclusive or failed for an audit."""
    text: str
    change: str = ""


@dataclass(frozen=True)
class Cell:
    text: str = ""
    detail: str = ""
    marks: tuple[Mark, ...] = ()

    @property
    def value(self) -> str:
        return f"{self.text} {self.detail}".strip()

    def __str__(self) -> str:
        marks = (f"{mark.text} ({mark.change})" if mark.change else mark.text for mark in self.marks)
        return "; ".join(filter(None, [self.value, *marks]))


@dataclass(frozen=True)
class Table:
    key: str
    title: str
    columns: Sequence[str]
    rows: Sequence[Sequence[Cell]]
    note: str = ""


def number(value: float, unit: str = "share", signed: bool = False) -> str:
    """A share is in percent. Rounding comes first, so that nothing reads "-0"."""
    digits = int(unit == "number")
    rounded = round(100 * value if unit == "share" else value, digits) + 0.0
    return f"{rounded:{'+' if signed and rounded else ''}.{digits}f}"


def estimate(found: Mapping[str, Any] | None, unit: str = "share", marks: tuple[Mark, ...] = ()) -> Cell:
    """A value with its 95% interval. The unit "points" is a difference between shares."""
    if not found:
        return Cell("-")
    scale, signed = "share" if unit == "points" else unit, unit in ("points", "elo")
    value, low, high = (number(figure, scale, signed) for figure in (found["value"], *found["interval"]))
    return Cell(value + {"share": "%", "points": " points"}.get(unit, ""), f"[{low}, {high}]", marks)


def printable(text: str) -> str:
    """On one line, and with no control character for a terminal to obey."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]", "\ufffd", " ".join(text.split()))


def clip(text: str, length: int) -> str:
    return text if len(text) <= length else text[: length - 3].rstrip() + "..."
