"""What the stages that write their own data covered, and which principles they drew on."""

from functools import partial
from typing import TYPE_CHECKING

from charter.data_prep.stages.self_align import CITES
from charter.launch.folder.history import StageRecord
from charter.launch.report.plots.canvas import COLOURS, Plot, draw
from charter.launch.report.tables.table import Cell, Table, clip, printable

if TYPE_CHECKING:
    from matplotlib.axes import Axes

KINDS = ("self_instruct", "red_team", "self_align")
_ROWS = 40


def coverage(stage: StageRecord) -> Table:
    found = list(stage.results.get("coverage", {}).items())[:_ROWS]
    rows = [[Cell(clip(name, 120)), *(Cell(f"{count:,}") for count in own.values())] for name, own in found]
    if stage.kind == "red_team":
        return Table("coverage", "Coverage by question type", ["Type", "Topics", "Prompts"], rows)
    counts = stage.summary.get("counts", {})
    note = f"{counts.get('first_words', 0):,} different first words; {counts.get('with_input', 0):,} have an input."
    return Table("coverage", "The commonest first words", ["Word", "Prompts"], rows, note)


def principle_use(stage: StageRecord) -> Plot:
    counts = stage.summary["counts"]
    shares = {id: 100 * counts.get(CITES + id, 0) / counts["kept"] for id in stage.principles}
    shown = sorted(shares.items(), key=lambda item: -item[1])[:_ROWS]
    png = draw(partial(_bars, shares=shown), 5.6, 0.9 + 0.22 * len(shown))
    return Plot("principle_use", "Principles cited", png, f"In the thoughts before {counts['kept']:,} kept answers.")


def _bars(axes: "Axes", shares: list[tuple[str, float]]) -> None:
    axes.barh(range(len(shares)), [share for _, share in shares], color=COLOURS[0])
    axes.set_yticks(range(len(shares)), [clip(printable(id), 36) for id, _ in shares], fontsize=8)
    axes.set(ylim=(len(shares) - 0.5, -0.5), xlim=(0, None), xlabel="Answers (%)")
