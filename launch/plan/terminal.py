"""A plan as plain text."""

import textwrap

from charter.launch.plan.records import Placement, Plan, StagePlan

_COLUMNS = 100
_HEADER = ["Stage", "Fits", "Rows", "Workers", "GPU GB", "Host GB", "Disk GB", "Time"]
_LEGEND = "Peaks on the fullest GPU and node. T: trainers. Z: their ZeRO stage. R: rollout workers x GPUs each."


def describe(plan: Plan) -> str:
    table = [_HEADER, *map(_row, plan.stages)]
    if memory := next((stage.memory for stage in plan.stages if stage.memory), None):
        limits = memory.gpu_limit_gb, memory.host_limit_gb, memory.disk_limit_gb
        table.append(["(limit)", "", "", "", *map(_gb, limits), ""])
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    lines = [
        "  ".join(f"{cell:{side}{width}}" for cell, side, width in zip(row, "<<><>>><", widths, strict=True)).rstrip()
        for row in table
    ]
    sections = {
        "Assumptions": plan.assumptions,
        "Notes": [f"{stage.name}: {note}" for stage in plan.stages for note in (*_jobs(stage), *stage.warnings)],
        "Problems": plan.problems,
    }
    lines += ["", _LEGEND]
    for title, items in sections.items():
        lines += ["", title, *map(_bullet, items)] if items else []
    failed = [stage.name for stage in plan.stages if not stage.fits]
    verdict = f"Does not fit: {', '.join(failed)}." if failed else "Every stage fits."
    return "\n".join([*lines, "", textwrap.fill(verdict, _COLUMNS)])


def _row(stage: StagePlan) -> list[str]:
    start = [stage.name, "yes" if stage.fits else "NO", f"{stage.rows:,}"]
    if not (stage.placement and stage.memory and stage.time):
        return [*start, *"-----"]
    figures = stage.memory.gpu_gb, stage.memory.host_gb, stage.memory.disk_gb
    time = f"{_span(stage.time.low_seconds)} to {_span(stage.time.high_seconds)}"
    return [*start, _workers(stage.placement), *map(_gb, figures), time]


def _workers(placement: Placement) -> str:
    split = f"x{placement.tensor_parallel}" * (placement.tensor_parallel > 1)
    groups = [f"{placement.trainers}T Z{placement.zero_stage}"] * (placement.trainers > 0)
    groups += [f"{placement.rollout_workers}R{split}"] * (placement.rollout_workers > 0)
    return (" + " if placement.separate else ", ").join(groups)


def _jobs(stage: StagePlan) -> list[str]:
    if not stage.time or stage.time.high_jobs == 1:
        return []
    count = " to ".join(map(str, sorted({stage.time.low_jobs, stage.time.high_jobs})))
    return [f"It takes {count} jobs under the time limit, each of which resumes the one before."]


def _gb(gb: float | None) -> str:
    return "-" if not gb else f"{gb:,.{int(gb < 100)}f}"


def _span(seconds: float) -> str:
    if seconds < 90 * 60:
        return f"{max(1, seconds / 60):.0f} min"
    return f"{seconds / 3600:.1f} h" if seconds < 72 * 3600 else f"{seconds / 86400:,.0f} d"


def _bullet(text: str) -> str:
    """Settings stay in one piece, so that they can be copied."""
    return textwrap.fill(
        text, _COLUMNS, initial_indent="- ", subsequent_indent="  ", break_long_words=False, break_on_hyphens=False
    )
