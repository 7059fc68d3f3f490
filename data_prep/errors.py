"""The one error that users see without a traceback."""

from collections.abc import Iterable
from difflib import get_close_matches

from pydantic import ValidationError


class CharterError(Exception):
    """A problem that the user can fix. Its message names the cause."""


class EngineDied(CharterError):
    """A process that a worker depends on has ended, so the worker is as good as dead."""


def suggest(word: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest of `known`, or lists them all if none is near."""
    names = sorted(known)
    nearest = get_close_matches(word, names, n=1)
    return f"Did you mean '{nearest[0]}'?" if nearest else f"Choose from: {', '.join(names)}."


def explain(error: ValidationError, within: str = "") -> str:
    """Pydantic's findings, one a line, each after its dotted key."""
    lines = []
    for finding in error.errors():
        key = ".".join(filter(None, [within, *map(str, finding["loc"])]))
        message = finding["msg"].removeprefix("Value error, ")
        lines.append(f"{key}: {message}" if key else message)
    return "\n".join(lines)


def counted(count: int, one: str, several: str = "") -> str:
    return f"{count} {one if count == 1 else several or one + 's'}"
