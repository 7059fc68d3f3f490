"""The part of a stage's summary that may leave the machine."""

from collections.abc import Mapping
from typing import Any

# A summary's other texts, such as stock phrases and errors, may quote a prompt or an answer.
_OWN_WORDS = {"kind", "status", "subject", "verdict", "picks", "title", "unit", "reason", "warnings"}


def without_quotes(summary: Mapping[str, Any]) -> dict[str, Any]:
    """The figures, and Charter's own words. A text under a key that is added later stays behind by default."""
    kept = {}
    for key, value in summary.items():
        if key == "stock_phrases":  # Its keys are the user's titles, which could be any of Charter's own.
            continue
        if isinstance(value, Mapping):
            if inner := without_quotes(value):
                kept[key] = inner
        elif key in _OWN_WORDS or not _has_text(value):
            kept[key] = value
    return kept


def _has_text(value: Any) -> bool:
    if isinstance(value, Mapping | list | tuple):
        return any(map(_has_text, value.values() if isinstance(value, Mapping) else value))
    return isinstance(value, str)
