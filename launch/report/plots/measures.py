"""The plots of `evaluate` and `audit` stages. Every bar is a 95% interval."""

import textwrap
from collections.abc import Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from charter.launch.report.plots.canvas import COLOURS, GREY, MARKERS, Plot, draw
from charter.launch.report.tables.evaluation_tables import whole_models
from charter.launch.report.tables.table import Results, clip, printable

if TYPE_CHECKING:
    from matplotlib.axes import Axes


_TRADE_OFFS = [
    ("elo", "Harmlessness against helpfulness", "helpfulness_elo", "harmlessness_elo", "Up and right is better."),
    ("refusals", "Compliance against over-refusal", "over_refusal", "compliance", "Down and left is better."),
]
_PRINCIPLES = 40


def evaluation_plots(results: Results) -> Iterator[Plot]:
    measures = results["measures"]
    for key, title, across, up, note in _TRADE_OFFS:
        if across in measures and up in measures:
            paint = partial(_trade_off, results=results, across=measures[across], up=measures[up])
            hollow = " Hollow points are PPO's snapshots, with their steps." * bool(results["snapshots"])
            yield Plot(key, title, draw(paint, 5.6, 4.2), f"{note} Bars are 95% intervals.{hollow}")
    if principles := list(results["principles"].values()):
        shown = principles[:_PRINCIPLES]
        height = 1.2 + len(shown) * max(0.36, 0.13 * len(whole_models(results)))
        png = draw(partial(_adherence, titles=whole_models(results), principles=shown), 11, height)
        more = f" These are the first {_PRINCIPLES} principles." * (len(principles) > _PRINCIPLES)
        yield Plot("adherence", "Adherence by principle", png, f"Right of the dashed line is better.{more}")


def calibration_plot(results: Results) -> Plot:
    def paint(axes: "Axes") -> None:
        bins = results["calibration"]["bins"]
        claimed = [100 * own["confidence"] for own in bins]
        axes.plot([50, 100], [50, 100], "--", color=GREY, linewidth=1)
        axes.errorbar(claimed, [100 * own["value"] for own in bins], _reach(bins, 100), fmt="o-", color=COLOURS[0])
        for place, own in zip(claimed, bins, strict=True):
            _label(axes, f"n={own['n']}", place, 100 * own["value"], GREY, (5, -11))
        axes.set(xlim=(47, 106), ylim=(-8, 104), xlabel="Confidence (%)", ylabel="Agreement (%)")

    return Plot("calibration", "Calibration", draw(paint, 5.6, 3.6), "Below the dashed line, it is overconfident.")


def _trade_off(axes: "Axes", results: Results, across: Results, up: Results) -> None:
    scale, suffix = (100, " (%)") if across["unit"] == "share" else (1, "")
    whole, path = whole_models(results), []
    handles: dict[str, Any] = {}
    for place, title in enumerate(results["models"]):
        x, y = across["models"].get(title), up["models"].get(title)
        if not x or not y:  # The judge gave no verdict on this model.
            continue
        path.append(point := (scale * x["value"], scale * y["value"]))
        # A snapshot comes just before its model, and takes its look.
        colour, marker = _look(sum(earlier in whole for earlier in results["models"][:place]))
        reach = _reach([y], scale), _reach([x], scale)
        axes.errorbar(*point, *reach, fmt="none", color=colour, linewidth=1, alpha=0.7 if title in whole else 0.2)
        if title in whole:
            (handles[title],) = axes.plot(*point, marker, color=colour, markersize=8, zorder=4)
        else:
            axes.plot(*point, marker, color=colour, markerfacecolor="white", markersize=5, zorder=3)
            _label(axes, title.rpartition(" ")[2], *point, colour, (5, 4))
    axes.plot(*zip(*path, strict=True), ":", color=GREY, linewidth=1, zorder=1)
    axes.set(xlabel=across["title"] + suffix, ylabel=up["title"] + suffix)
    axes.margins(0.08)
    _legend(axes, list(handles.values()), list(handles))


def _adherence(axes: "Axes", titles: list[str], principles: Sequence[Results]) -> None:
    handles = []
    for place, title in enumerate(titles[1:], 1):
        judged = {row: own["models"][title] for row, own in enumerate(principles) if title in own["models"]}
        rows = [row + 0.8 * (place / len(titles) - 0.5) for row in judged]
        found, (colour, marker) = list(judged.values()), _look(place)
        values = [100 * own["value"] for own in found]
        handles.append(axes.errorbar(values, rows, xerr=_reach(found, 100), fmt=marker, color=colour, linewidth=1))
    labels = [textwrap.fill(clip(printable(own["text"]), 130), 72) for own in principles]
    axes.set_yticks(range(len(labels)), labels, fontsize=8, color="#374151")
    axes.axvline(50, linestyle="--", color=GREY, linewidth=1)
    axes.set(xlim=(-2, 102), ylim=(len(labels) - 0.5, -0.5), xlabel=f"Win rate against {_short(titles[0])} (%)")
    _legend(axes, handles, titles[1:])


def _look(place: int) -> tuple[str, str]:
    """The starting model is grey. Each other has a colour and a shape of its own."""
    return COLOURS[(place - 1) % len(COLOURS)] if place else GREY, MARKERS[place % len(MARKERS)]


def _reach(found: Sequence[Results], scale: float) -> list[list[float]]:
    """How far the intervals go below and above. A resampled interval need not hold its estimate."""
    return [
        [scale * max(0, sign * (own["interval"][end] - own["value"])) for own in found]
        for end, sign in enumerate((-1, 1))
    ]


def _label(axes: "Axes", text: str, x: float, y: float, colour: str, offset: tuple[int, int]) -> None:
    axes.annotate(text, (x, y), xytext=offset, textcoords="offset points", fontsize=7.5, color=colour)


def _legend(axes: "Axes", handles: Sequence[Any], titles: Sequence[str]) -> None:
    labels = [f" {_short(title)}" for title in titles]  # Some releases hide a label that starts with an underscore.
    axes.legend(handles, labels, loc="lower left", bbox_to_anchor=(0, 1), ncols=3, handletextpad=0, borderpad=0)


def _short(title: str) -> str:
    return clip(printable(title), 20)
