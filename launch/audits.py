"""A recipe's audits: one for each judge and reward model that is learned from, and the gate that they guard."""

from collections.abc import Mapping
from typing import Any, Literal

from charter.data_prep.errors import CharterError
from charter.data_prep.settings import DEFAULT_CONSTITUTION, JudgeSettings, LabelSettings, Settings, Sources, Stage
from charter.training.evaluation.settings import AuditSettings, EvaluateSettings
from charter.training.settings import PpoSettings, TrainingStage

_SHIPPED_PAIRS = "charter:audit"
_DERIVED_PAIRS = 200
_ADVICE = {
    "judge": "Try a larger judge, another mode (contrast suits small ones), a tagger, or more comparison examples",
    "reward_model": "Try more or better pairs, more epochs, another learning rate, or a larger model",
}


class AuditPolicy(Settings):
    shorthand = "mode"

    mode: Literal["gate", "report", "none"] = "gate"
    data: Sources | None = None


def complete_audit(given: dict[str, Any], stages: Mapping[str, Stage], policy: AuditPolicy) -> dict[str, Any]:
    """An audit's settings, with the judge of the stage that it is `of`, and with pairs if it names none."""
    judged = stages.get(str(given.get("of")))
    if given.get("of") is not None:
        if not isinstance(judged, LabelSettings):
            raise CharterError(f"of: '{given['of']}' is not a label stage.")
        given = given | judged.model_dump(include={*JudgeSettings.model_fields, "constitution", "max_drop_share"})
    if "data" in given:
        return given
    if policy.data:
        return {"data": policy.data} | given
    if trained := stages.get(str(given.get("model"))):
        taught_by = {source.source for source in trained.data}
        for name, audit in stages.items():
            if trained.kind == "reward" and isinstance(audit, AuditSettings) and audit.of in taught_by:
                return {"data": name if audit.derive else audit.data} | given
    if given.get("constitution", DEFAULT_CONSTITUTION) == DEFAULT_CONSTITUTION or (
        trained and trained.kind == "reward"
    ):
        return {"data": _SHIPPED_PAIRS} | given
    if judged is None:
        return {"data": _SHIPPED_PAIRS, "derive": True} | given
    some = {"shuffle": True, "limit": -(-_DERIVED_PAIRS // len(judged.data)), "skip": 0}
    return {"data": [source.model_copy(update=some) for source in judged.data], "derive": True} | given


def with_audits(stages: Mapping[str, Stage], policy: AuditPolicy) -> dict[str, Stage]:
    """The stages, with an audit before each judge and reward model that is learned from and has none."""
    complete: dict[str, Stage] = {}
    for place, (name, stage) in enumerate(stages.items()):
        later = list(stages.values())[place + 1 :]
        readers = [index for index, other in enumerate(later) if _learns_from(other, name)]
        wanted: dict[str, Any] = {}
        if isinstance(stage, LabelSettings) and readers:
            wanted, title, before = {"of": name}, f"{name}_audit", [*complete.values(), *later[: readers[0]]]
        elif isinstance(stage, PpoSettings):
            model = stage.reward_model.model
            title, before = f"{model if model in stages else name + '_reward'}_audit", list(complete.values())
            wanted = {"model": model}
        if wanted and policy.mode != "none" and not any(_is_audit(other, wanted) for other in before):
            if title in stages:
                raise CharterError(f"stages.{title}: that name is needed for an audit. Choose another.")
            complete[title] = AuditSettings(**complete_audit(wanted, {**stages, **complete}, policy))
        complete[name] = stage
    return complete


def check_gate(stage: Stage, results: Mapping[str, Mapping[str, Any]], policy: AuditPolicy) -> None:
    """Refuse to start `stage` after a failed audit, unless it only measures. `results` are the earlier audits'."""
    for name, found in results.items():
        if policy.mode == "gate" and found["verdict"] == "failed" and not measures(stage):
            low, high = found["interval"]
            raise CharterError(
                f"{name}: the {found['subject'].replace('_', ' ')} agrees with {found['agreement']:.0%} of "
                f"{found['n']} labelled pairs (95% interval {low:.0%} to {high:.0%}), which is wholly below 60%, so "
                f"nothing will learn from it.\n{_ADVICE[found['subject']]}. If the pairs do not suit your aim, give "
                "your own with audits.data=FILE, or as the audit's 'data' if the recipe lists it. To go on regardless, "
                "pass audits=report."
            )


def measures(stage: Stage) -> bool:
    return isinstance(stage, AuditSettings | EvaluateSettings)


def _learns_from(stage: Stage, name: str) -> bool:
    return isinstance(stage, TrainingStage) and any(source.source == name for source in stage.data)


def _is_audit(stage: Stage, wanted: dict[str, Any]) -> bool:
    return isinstance(stage, AuditSettings) and all(getattr(stage, key) == value for key, value in wanted.items())
