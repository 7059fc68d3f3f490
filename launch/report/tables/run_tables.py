"""Tables that span stages: what each did, its principles, what it dropped, and which of its prompts were trained on."""

from collections.abc import Sequence
from datetime import timedelta

from charter.launch.folder.history import Run, StageRecord
from charter.launch.recipe.audits import measures
from charter.launch.report.tables.table import Cell, Mark, Table, clip

_PROMPT_CHARS, _PRINCIPLE_CHARS = 300, 2000


def stages(run: Run) -> Table:
    rows = []
    for stage in run.stages:
        counts, seconds = stage.summary.get("counts", {}), stage.summary.get("seconds")
        status = Cell("done") if stage.status == "done" else Cell(marks=(Mark("failed", stage.status),))
        figures = [f"{counts[key]:,}" if key in counts else "" for key in ("read", "kept")]
        time = "" if seconds is None else str(timedelta(seconds=round(seconds)))
        rows.append([Cell(stage.name), Cell(stage.kind), status, *map(Cell, [*figures, time, outcome(stage)])])
    for name in run.unreached:
        rows.append(list(map(Cell, [name, run.recipe["stages"][name]["kind"], "not reached", "", "", "", ""])))
    return Table("stages", "Stages", ["Stage", "Kind", "Status", "Read", "Kept", "Time", "Result"], rows)


def outcome(stage: StageRecord) -> str:
    counts, results = stage.summary.get("counts", {}), stage.results
    facts = [f"{counts[key]:,} {key}" for key in ("steps", "episodes") if key in counts]
    if "accuracy" in results:
        facts.append(f"{results['accuracy']:.0%} accuracy on {counts['held_out']:,} held-out pairs")
    if "kept_step" in results:
        facts.append(f"the weights are from step {results['kept_step']}, its best")
    if collapse := results.get("collapse"):
        facts.append(f"collapsed, so the weights are from step {collapse['kept_step']}")
    if "verdict" in results:
        facts.append(results["verdict"])
    return ", ".join(facts)


def principles(records: Sequence[StageRecord]) -> Table:
    """Those that the stages which do not only measure drew from, as they were then."""
    users: dict[str, list[str]] = {}
    for stage in records:
        for text in () if measures(stage.settings) else stage.principles.values():
            users.setdefault(text, []).append(stage.name)
    rows = [[Cell(clip(text, _PRINCIPLE_CHARS)), Cell(", ".join(names))] for text, names in users.items()]
    return Table("principles", "Principles", ["Principle", "Stages"], rows)


def drops(records: Sequence[StageRecord]) -> Table:
    rows = []
    for stage in records:
        counted = sorted(stage.summary.get("drops", {}).items(), key=lambda item: -item[1])
        rows += [
            list(map(Cell, [stage.name, reason, f"{count:,}", f"{stage.summary['counts']['kept']:,}"]))
            for reason, count in counted
        ]
    return Table("drops", "Drops by reason", ["Stage", "Reason", "Dropped", "The stage kept"], rows)


def overlap(records: Sequence[StageRecord]) -> Table:
    rows = [
        [Cell(stage.name), *(Cell(f"{shared[key]:,}") for key in ("prompts", "training_prompts", "same", "near"))]
        for stage in records
        if (shared := stage.results.get("overlap"))
    ]
    note = "Only what was trained on in this run is searched."
    columns = ["Stage", "Prompts", "Training prompts", "The same", "Close copies"]
    return Table("overlap", "Overlap with training prompts", columns, rows, note)


def overlap_examples(records: Sequence[StageRecord]) -> Table:
    rows = [
        [*(Cell(clip(text, _PROMPT_CHARS)) for text in pair), Cell(stage.name)]
        for stage in records
        for pair in stage.results.get("overlap", {}).get("examples", [])
    ]
    return Table("overlap_examples", "Prompts that were trained on", ["Asked", "Trained on", "Stage"], rows)
