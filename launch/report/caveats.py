"""What a reader must know before trusting a run's figures: the gate, the audits' verdicts and the warnings."""

from collections.abc import Sequence
from itertools import dropwhile

from charter.launch.folder.history import Run, StageRecord
from charter.launch.recipe.constitutions import borrows
from charter.launch.report.tables.audit_tables import agreement_of
from charter.launch.report.tables.table import estimate
from charter.training.evaluation.settings import GATE
from charter.training.settings import TrainingStage

_BORROWED = (
    "Its judge borrowed the default constitution's examples, which are about refusing harm. A small judge follows "
    "those, whatever your principles say. To steer it, add comparison_examples of your own."
)


def gate(run: Run) -> str:
    if "audits" not in run.recipe:
        return "This run has no audits: it was made by a release of Charter that had none."
    mode, kinds = run.recipe["audits"]["mode"], {stage["kind"] for stage in run.recipe["stages"].values()}
    verdicts = {stage.results["verdict"] for stage in run.done("audit")}
    if kinds <= {"audit", "evaluate"}:
        return "This run only measures, so there is nothing for the gate to stop."
    if mode == "none":
        return "The gate is off (audits=none): judges and reward models are learned from without being checked."
    if mode == "report":
        return "The gate is off (audits=report): a failed audit does not stop the run."
    if "audit" not in kinds:
        return "The gate is on, but this recipe has no judge or reward model to audit."
    since_failure = dropwhile(lambda stage: stage.results.get("verdict") != "failed", run.done())
    if trained := [stage.name for stage in since_failure if isinstance(stage.settings, TrainingStage)]:
        return f"An audit failed, and {', '.join(trained)} had already been trained with the gate off."
    if "failed" in verdicts:
        return "The gate is on, and an audit failed: no further stage may start, unless it only measures."
    if "inconclusive" in verdicts:
        return (
            f"The gate is on. An inconclusive audit does not stop the run, and does not show {GATE:.0%} agreement "
            "either. More pairs in audits.data may settle it."
        )
    return f"The gate is on, and {'every audit that ran passed' if verdicts else 'no audit has finished'}."


def audit_sentence(stage: StageRecord) -> str:
    results = stage.results
    agreement = estimate(agreement_of(results)).value
    return f"the {results['subject'].replace('_', ' ')} agrees with {agreement} of {results['n']} pairs"


def audit_line(stage: StageRecord) -> str:
    verdict = stage.results["verdict"]
    return f"{stage.name}: {verdict if verdict == 'passed' else verdict.upper()}, {audit_sentence(stage)}."


def warnings(stages: Sequence[StageRecord]) -> list[tuple[str, str]]:
    """(a stage's name, its warning). Those about the trained models come before those about their teachers."""
    ordered = sorted(stages, key=lambda stage: stage.kind == "audit")
    found = [(stage.name, warning) for stage in ordered for warning in stage.results.get("warnings", [])]
    judged = (stage for stage in stages if stage.kind in ("label", "ppo", "evaluate"))
    return found + [(stage.name, _BORROWED) for stage in judged if borrows(stage.settings)]
