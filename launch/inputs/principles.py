"""A stage's constitution, checked against what the stage does with it."""

import logging
from collections.abc import Iterable
from difflib import get_close_matches

from charter.data_prep.constitution import Constitution
from charter.data_prep.errors import CharterError
from charter.data_prep.records import Record
from charter.data_prep.settings import SelfAlignSettings, Stage
from charter.launch.recipe.constitutions import Read, picked_by_tag, read_for, read_named, uses_tagger

log = logging.getLogger(__name__)


def constitution_of(stage: Stage, read: Read = read_named) -> Constitution | None:
    if not (name := getattr(stage, "constitution", None)):
        return None
    constitution = read_for(stage, name, read)
    if uses_tagger(stage) and len(constitution.tags) < 2:
        needs = " and ".join(picked_by_tag(stage, constitution))
        raise CharterError(
            f"A tagger chooses among the constitution's 'tags'{f', for {needs}' * bool(needs)}, and {name} lacks two. "
            "Add them, or set the stage's 'tagger' to null to go by the prompts' own tags."
        )
    if isinstance(stage, SelfAlignSettings) and not constitution.exemplar_turns():
        raise CharterError(
            f"A base model learns what to write from 'exemplars', and {name} has none. Add a few, each "
            "with a prompt, thoughts, the ids of the principles that apply, and an answer."
        )
    return constitution


def warn_of_tags(stage: Stage, records: Iterable[Record], constitution: Constitution) -> None:
    """Warn of a tag that looks like a misspelling, since it would quietly select other principles or another mode."""
    in_data = {record.tag for record in records if record.tag}
    named = {tag for principle in constitution.principles for tag in principle.tags} | set(getattr(stage, "modes", ()))
    for tag in sorted(in_data - named):
        if near := get_close_matches(tag.lower(), named - in_data, n=1):
            log.warning("No principle or mode names the tag '%s'. Did you mean '%s'?", tag, near[0])
