"""What a stage needs a tagger for. One that could change nothing is left out, so that it is never downloaded."""

from contextlib import suppress

from charter.data_prep.constitution import Constitution, read_constitution
from charter.data_prep.errors import CharterError
from charter.data_prep.readers.places import local_path
from charter.data_prep.settings import Stage


def uses_tagger(stage: Stage) -> bool:
    return "tagger" in stage.models() or "judge.tagger" in stage.models()


def picked_by_tag(stage: Stage, constitution: Constitution) -> list[str]:
    """Words for each thing in the stage that depends on a prompt's tag."""
    own = getattr(stage, "judge", None) or stage
    keys = [f"'{key}'" for key in ("skip_tags", "modes") if getattr(own, key, None)]
    return keys + ["the principles' own 'tags'"] * any(principle.tags for principle in constitution.principles)


def without_idle_tagger(stage: Stage) -> Stage:
    """A tagger is idle if the constitution has no `tags` for it, and nothing depends on one."""
    if not uses_tagger(stage) or not (name := getattr(stage, "constitution", None)):
        return stage
    with suppress(CharterError):  # It is reported with the other inputs' problems.
        constitution = read_constitution(local_path(name, "constitutions"))
        if not constitution.tags and not picked_by_tag(stage, constitution):
            if judge := getattr(stage, "judge", None):
                return stage.model_copy(update={"judge": judge.model_copy(update={"tagger": None})})
            return stage.model_copy(update={"tagger": None})
    return stage
