"""A recipe's audits: one for each judge and reward model that is learned from."""

from collections.abc import Iterator, Mapping
from itertools import takewhile
from pathlib import Path
from typing import Any, Literal

from charter.data_prep.errors import CharterError
from charter.data_prep.settings import DEFAULT_CONSTITUTION, JudgeSettings, LabelSettings, Settings, Sources, Stage
from charter.training.evaluation.settings import AuditSettings, EvaluateSettings
from charter.training.models.config import is_reward_model
from charter.training.settings import PpoSettings, RewardSettings, TrainingStage

_SHIPPED_PAIRS = "charter:audit"
_SUFFIX = "_audit"
_DERIVED_PAIRS = 200


class AuditPolicy(Settings):
    shorthand = "mode"

    mode: Literal["gate", "report", "none"] = "gate"
    """See [the gate](evaluation.md#the-gate)."""
    data: Sources | None = None
    """Labelled pairs for every audit that names none. By default, the constitution decides."""


def kind_of(name: Any, given: Any) -> str:
    """A stage's kind, before its settings are checked."""
    default = "audit" if str(name).endswith(_SUFFIX) else name
    return str(given.get("kind", default) if isinstance(given, dict) else default)


def with_audits(given: Mapping[str, Any], stages: Mapping[str, Stage], policy: AuditPolicy) -> dict[str, Any]:
    """The recipe's stages as `given`, with an audit before each judge and reward model that is learned from.

    `stages` has the checked settings of those that do not measure. An entry under an audit's name adds to its settings.
    """
    complete = dict(given)
    wanted = (audit for name in stages if policy.mode != "none" for audit in _wanted(name, given, stages))
    for name, title, subject, learner, defaults in wanted:
        entries = list(complete.items())
        if any(_is_audit(*entry, subject) for entry in entries[: list(complete).index(learner)]):
            continue
        own = complete.pop(title, None) or {"automatic": True}
        if not isinstance(own, dict) or kind_of(title, own) != "audit":
            raise CharterError(f"stages.{title}: that name is needed for an audit. Choose another.")
        entries = list(complete.items())
        entries.insert(list(complete).index(name), (title, defaults | own | subject))
        complete = dict(entries)
    return complete


def _wanted(
    name: str, given: Mapping[str, Any], stages: Mapping[str, Stage]
) -> Iterator[tuple[str, str, dict[str, Any], str, dict[str, Any]]]:
    """(the stage that an audit precedes, its name, what it audits, the first to learn from that, its defaults)."""
    stage = stages[name]
    if isinstance(stage, LabelSettings) and (learners := [own for own in stages if _learns_from(stages[own], name)]):
        yield name, name + _SUFFIX, {"of": name}, learners[0], {}
    if isinstance(stage, PpoSettings) and stage.reward_model:
        model = stage.reward_model.model
        # A saved recipe has nothing to inherit from, and must give the same audit.
        defaults = {"seed": stage.seed, "constitution": DEFAULT_CONSTITUTION}
        yield name, (model if model in given else f"{name}_reward") + _SUFFIX, {"model": model}, name, defaults
    if isinstance(stage, PpoSettings) and stage.judge:
        judge = stage.judge.model_dump(mode="json", exclude={"weight"}) | {"constitution": stage.constitution}
        title, labeller = f"{name}_judge{_SUFFIX}", _audited_labeller(name, judge, stages)
        if labeller and title not in given:
            yield labeller, labeller + _SUFFIX, {"of": labeller}, name, {}
        else:
            yield name, title, judge, name, {}


def _audited_labeller(before: str, judge: dict[str, Any], stages: Mapping[str, Stage]) -> str | None:
    """An earlier `label` stage that has this very judge, and is audited anyway. A saved recipe does not name it."""
    for name in takewhile(lambda name: name != before, stages):
        same = (
            isinstance(stages[name], LabelSettings) and stages[name].model_dump(mode="json", include={*judge}) == judge
        )
        if same and any(_learns_from(stage, name) for stage in stages.values()):
            return name
    return None


def complete_audit(given: dict[str, Any], stages: Mapping[str, Stage], policy: AuditPolicy) -> dict[str, Any]:
    """An audit's settings, with the judge of the stage that it is `of`, and with pairs if it names none."""
    judged = stages.get(str(given.get("of")))
    if given.get("of") is not None:
        if not isinstance(judged, LabelSettings):
            raise CharterError(f"of: '{given['of']}' is not a label stage.")
        given = given | judged.model_dump(include={*JudgeSettings.model_fields, "constitution"})
    if policy.mode == "report":
        given = {"max_drop_share": 1} | given
    return given if "data" in given else _pairs(given, judged, stages, policy) | given


def _pairs(
    given: dict[str, Any], judged: Stage | None, stages: Mapping[str, Stage], policy: AuditPolicy
) -> dict[str, Any]:
    if policy.data:
        return {"data": policy.data}
    model = str(given.get("model"))
    if isinstance(trained := stages.get(model), RewardSettings):
        teachers = {source.source for source in trained.data}
        for name, audit in stages.items():
            if isinstance(audit, AuditSettings) and audit.of in teachers:
                return {"data": name if audit.derive else audit.data}
    if model in reward_models(stages) or given.get("constitution", DEFAULT_CONSTITUTION) == DEFAULT_CONSTITUTION:
        return {"data": _SHIPPED_PAIRS}
    if judged is None:
        return {"data": _SHIPPED_PAIRS, "derive": True}
    some = {"shuffle": True, "limit": -(-_DERIVED_PAIRS // len(judged.data)), "skip": 0}
    return {"data": [source.model_copy(update=some) for source in judged.data], "derive": True}


def reward_models(stages: Mapping[str, Stage]) -> set[str]:
    """The names that the recipe itself shows to be reward models'."""
    used = {own.reward_model.model for own in stages.values() if isinstance(own, PpoSettings) and own.reward_model}
    return used | {name for name, stage in stages.items() if isinstance(stage, RewardSettings)}


def audits_scorer(stage: Stage, stages: Mapping[str, Stage], folder: Path | None) -> bool:
    """Whether the stage audits a reward model, as trainers do. `folder` has its model, if that is from outside."""
    if not isinstance(stage, AuditSettings):
        return False
    return stage.model in reward_models(stages) or (folder is not None and is_reward_model(folder))


def measures(stage: Stage) -> bool:
    return isinstance(stage, AuditSettings | EvaluateSettings)


def _learns_from(stage: Stage, name: str) -> bool:
    return isinstance(stage, TrainingStage) and any(source.source == name for source in stage.data)


def _is_audit(name: str, given: Any, subject: dict[str, Any]) -> bool:
    return kind_of(name, given) == "audit" and isinstance(given, dict) and subject.items() <= given.items()
