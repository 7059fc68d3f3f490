"""From a recipe's plain content to checked stages. A fault in one key does not hide the others."""

import re
from functools import cache
from typing import Any

from pydantic import ValidationError

from charter.data_prep.errors import CharterError, explain, suggest
from charter.data_prep.settings import (
    JudgeSettings,
    LabelSettings,
    Settings,
    Stage,
)
from charter.launch.recipe.audits import AuditPolicy, complete_audit, kind_of, with_audits
from charter.launch.recipe.constitutions import read_named, without_idle_settings
from charter.launch.recipe.links import Unreadable, check_links
from charter.launch.recipe.problems import Problems
from charter.launch.recipe.settings import INHERITED, KINDS, Recipe

_RESERVED_NAMES = ("logs", "superseded", "wandb")


def validate(content: dict[str, Any], alone: bool, problems: Problems) -> tuple[Recipe, set[str]]:
    inherited = {key: content.pop(key) for key in INHERITED if key in content}
    for written_by_a_run in ("format", "versions"):
        content.pop(written_by_a_run, None)
    known = [*Recipe.model_fields, *INHERITED]
    faults = [f"Unknown key '{key}'. {suggest(str(key), known)}" for key in content if key not in known]
    top: dict[str, Any] = {key: content[key] for key in content if key in known} | {"stages": {}}
    recipe = _mend(Recipe, top, "", faults) or Recipe(stages={})
    stages: dict[str, Stage] = {}
    mended: set[str] = set()

    def read(entries: dict[str, Any], measuring: bool) -> None:
        for name, given in entries.items():
            if (kind_of(name, given) in ("audit", "evaluate")) != measuring:
                continue
            before, stage = len(faults), None
            try:
                kind, whole = _stage(name, {} if given is None else given, inherited, stages, recipe.audits)
                stage = _mend(kind, whole, "" if alone else f"stages.{name}", faults)
            except CharterError as error:
                faults.append(f"stages.{name}: {error}")
            stages[name] = stage or Unreadable()
            mended.update([name] if len(faults) > before else [])

    # The stages that measure take settings from the others, so they are read after them.
    read(entries := content["stages"], measuring=False)
    with problems.at():
        entries = with_audits(entries, stages, recipe.audits)
    read(entries, measuring=True)
    constitutions = cache(read_named)
    stages = {name: without_idle_settings(stages[name], constitutions) for name in entries}
    faults += check_links(stages, recipe.show, recipe.api)
    faults += [
        f"No stage of this recipe takes '{key}'."
        for key in inherited
        if not mended and not any(own.inherits(key) and getattr(own, key) is not None for own in stages.values())
    ]
    for fault in faults:
        problems.add(fault)
    return recipe.model_copy(update={"stages": stages}), mended


def _mend[S: Settings](kind: type[S], given: dict[str, Any], within: str, faults: list[str]) -> S | None:
    """Note each bad key and go on without it, since it can hide the others and the files that they name."""
    known = {key: value for key, value in given.items() if key in kind.model_fields}
    for attempt in [given, known][: 1 + (len(known) < len(given))]:
        try:
            return kind.model_validate(attempt)
        except ValidationError as error:
            faults += explain(error, within).splitlines()
            bad = {finding["loc"][0] for finding in error.errors() if finding["loc"]}
    try:
        return kind.model_validate({key: value for key, value in known.items() if key not in bad})
    except ValidationError:
        return None


def _stage(
    name: Any, given: Any, inherited: dict[str, Any], others: dict[str, Stage], audits: AuditPolicy
) -> tuple[type[Stage], dict[str, Any]]:
    """Its class, and its settings with all that it takes from the rest of the recipe."""
    if not isinstance(name, str) or not re.fullmatch(r"[\w-]+", name) or name in _RESERVED_NAMES:
        raise CharterError(f"A stage's name is letters, digits, _ and -, and not one of {', '.join(_RESERVED_NAMES)}.")
    if not isinstance(given, dict):
        raise CharterError("A stage's settings are a mapping.")
    kind = kind_of(name, given)
    if kind not in KINDS:
        raise CharterError(f"'{kind}' is not a stage kind. {suggest(kind, KINDS)}")
    defaults = {key: value for key, value in inherited.items() if KINDS[kind].inherits(key)}
    own = given["judge"] if kind == "ppo" and isinstance(given.get("judge"), dict) else {}
    if kind in ("evaluate", "ppo") and isinstance(
        labeller := others.get(str(own.get("model", given.get("judge")))), LabelSettings
    ):
        judge = labeller.model_dump(include=set(JudgeSettings.model_fields)) | own | {"model": labeller.model}
        given = {"constitution": labeller.constitution} | given | {"judge": judge}
    given = _merged(defaults, given)
    return KINDS[kind], complete_audit(given, others, audits) if kind == "audit" else given


def _merged(under: Any, over: Any) -> Any:
    if not isinstance(under, dict) or not isinstance(over, dict):
        return over
    return under | {key: _merged(under.get(key), value) for key, value in over.items()}
