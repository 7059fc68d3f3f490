"""`charter data`: what Charter reads from a file, as a stage would get it."""

import logging
from collections.abc import Iterator, Sequence
from typing import Any

from pydantic import ValidationError

from charter.data_prep.constitution import read_constitution
from charter.data_prep.errors import CharterError, explain, suggest
from charter.data_prep.readers.places import local_path, locate_source
from charter.data_prep.readers.sources import Reading
from charter.data_prep.settings import Shape, Source

_SHAPES: dict[str, Shape] = {"prompts": "prompts", "conversations": "conversations", "preferences": "rankings"}
_CONSTITUTION = "constitution"

log = logging.getLogger(__name__)


def read_data(name: str, options: Sequence[str], read_as: str) -> Iterator[dict[str, Any]]:
    if read_as == _CONSTITUTION:
        if options:
            raise CharterError(f"A constitution takes no options, and was given {options[0]}.")
        principles = read_constitution(local_path(name, "constitutions")).principles
        return (principle.model_dump(mode="json") for principle in principles)
    if read_as not in _SHAPES:
        raise CharterError(f"Data cannot be read as '{read_as}'. {suggest(read_as, [*_SHAPES, _CONSTITUTION])}")
    return _rows(Reading(parse_source(name, options), locate_source(name), _SHAPES[read_as]), read_as)


def _rows(reading: Reading, read_as: str) -> Iterator[dict[str, Any]]:
    count = 0
    for record in reading:
        count += 1
        yield record.model_dump(mode="json", exclude_defaults=True)
    dropped = ", ".join(f"{reason}: {number}" for reason, number in reading.drops.most_common())
    log.info("Read as %s: %d.%s", read_as, count, f" Rows dropped: {dropped}." if dropped else "")


def parse_source(name: str, options: Sequence[str]) -> Source:
    """A value stays the text that was typed, as a cell does, but for `null` and a list such as `[a,b]`."""
    settings: dict[str, Any] = {"source": name}
    for option in options:
        key, sign, text = option.partition("=")
        block, _, inner = key.partition(".")
        if not sign or not key or (block in ("columns", "labels")) != bool(inner):
            raise CharterError(
                f"'{option}' is not an option. Write it as in split=test, columns.prompt=NAME or labels.first=VALUE."
            )
        value: Any = None if text == "null" else text
        if inner and text.startswith("[") and text.endswith("]"):
            value = [word.strip(" '\"") for word in text[1:-1].split(",")]
        (settings.setdefault(block, {}) if inner else settings)[inner or key] = value
    try:
        return Source.model_validate(settings)
    except ValidationError as error:
        raise CharterError(explain(error)) from None
