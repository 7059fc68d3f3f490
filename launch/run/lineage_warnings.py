"""Warnings about a stage that only the whole recipe shows."""

from typing import Any

from charter.data_prep.settings import LabelSettings, Stage
from charter.launch.inputs import Inputs, StageInputs
from charter.launch.recipe import Recipe
from charter.training.evaluation.settings import AuditSettings, EvaluateSettings
from charter.training.evaluation.wording import overlap
from charter.training.settings import FittedStage


def add_warnings(results: dict[str, Any], stage: Stage, own: StageInputs, recipe: Recipe, inputs: Inputs) -> None:
    """Of labels that nothing audited, prompts that were trained on, and a judge that marks its own work."""
    if isinstance(stage, FittedStage):
        judges = {str(record.provenance["judge"]) for record in own.data.records if "judge" in record.provenance}
        sources = (recipe.stages.get(source.source) for source in stage.data)
        if judges - {other.model for other in sources if isinstance(other, LabelSettings)}:
            warning = "It learned from labels that a judge made outside this recipe, and that no audit here covers."
            results.setdefault("warnings", []).append(warning)
    if isinstance(stage, AuditSettings | EvaluateSettings):
        results["overlap"] = shared = overlap((record.opener for record in own.data.records), inputs.trained_on(stage))
        if shared["examples"]:
            results["warnings"].append(overlap_warning(shared, "were"))
    if isinstance(stage, EvaluateSettings) and stage.judge:
        earlier = (recipe.stages[name] for name in inputs.lineage(stage))
        teachers = {one.model if isinstance(one, LabelSettings) else one.models().get("judge.model") for one in earlier}
        if stage.judge.model in teachers:
            results["warnings"].append(
                "The evaluating judge also made the training labels, so Elo and adherence flatter the models "
                "that learned from them."
            )


def overlap_warning(shared: dict[str, Any], verb: str) -> str:
    count = shared["same"] + shared["near"]
    return f"{count} of the {shared['prompts']} prompts, or close copies, {verb} trained on."
