"""A stage's constitution, with what it borrows. A tagger or a loan that could change nothing is switched off."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from charter.data_prep.constitution import Constitution, read_constitution
from charter.data_prep.errors import CharterError
from charter.data_prep.readers.places import local_path
from charter.data_prep.settings import DEFAULT_CONSTITUTION, ReviseSettings, Stage

Read = Callable[[str], Constitution]
"""`read_named`, which a caller may have cached."""


def read_named(name: str) -> Constitution:
    return read_constitution(local_path(name, "constitutions"))


def read_for(stage: Stage, name: str, read: Read) -> Constitution:
    own = read(name)
    wants_tags_alone = isinstance(stage, ReviseSettings)
    return own.borrowing(read(DEFAULT_CONSTITUTION)) if borrows(stage) and not (wants_tags_alone and own.tags) else own


def borrows(stage: Stage) -> bool:
    return getattr(_drawer(stage), "borrow", False)


def uses_tagger(stage: Stage) -> bool:
    return "tagger" in stage.models() or "judge.tagger" in stage.models()


def picked_by_tag(stage: Stage, constitution: Constitution) -> list[str]:
    """Words for each thing in the stage that depends on a prompt's tag."""
    keys = [f"'{key}'" for key in ("skip_tags", "modes") if getattr(_drawer(stage), key, None)]
    return keys + ["the principles' own 'tags'"] * any(principle.tags for principle in constitution.principles)


def without_idle_settings(stage: Stage, read: Read) -> Stage:
    """So that an idle tagger is never downloaded, and the saved settings say what the stage did."""
    if not (uses_tagger(stage) or borrows(stage)) or not (name := getattr(stage, "constitution", None)):
        return stage
    changes: dict[str, Any] = {}
    with suppress(CharterError):  # It is reported with the other inputs' problems.
        constitution = read_for(stage, name, read)
        if borrows(stage) and constitution == read(name):
            changes["borrow"] = False
        if not constitution.tags and not picked_by_tag(stage, constitution):
            changes["tagger"] = None
    changed = _drawer(stage).model_copy(update=changes)
    return changed if isinstance(changed, Stage) else stage.model_copy(update={"judge": changed})


def _drawer(stage: Stage) -> Any:
    """The settings by which principles are drawn: those of the stage's judge, or its own."""
    return getattr(stage, "judge", None) or stage
