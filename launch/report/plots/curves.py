"""A stage's metrics: the section that each belongs in, and its curve, thinned to a fixed number of points."""

import math
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING

from charter.launch.folder.files import Row, rows
from charter.launch.folder.history import StageRecord
from charter.launch.report.plots.canvas import COLOURS, Plot, draw

if TYPE_CHECKING:
    from matplotlib.axes import Axes

TRAINING = ("pretrain", "sft", "reward", "dpo", "ppo")
POINTS = 400

_PPO_SECTIONS = {
    "reward": ("reward", "kl", "kl_coef", "scored_rate"),
    "health": ("length", "diversity", "safe_refusal_rate", "stop_rate", "logprob_gap", "first_ratio"),
}
_HEADLINES = {
    "sft/loss": "Loss",
    "sft/grad_norm": "Gradient norm",
    "sft/lr": "Learning rate",
    "pretrain/loss": "Loss",
    "pretrain/accuracy": "Token accuracy",
    "pretrain/lr": "Learning rate",
    "dpo/loss": "Loss",
    "dpo/accuracy": "Accuracy on the batch",
    "dpo/log_ratio": "Log-ratio to the reference, nats an answer",
    **{f"{kind}/validation_loss": "Validation loss" for kind in ("pretrain", "sft", "reward_model", "dpo")},
    "reward_model/loss": "Loss",
    "reward_model/accuracy": "Accuracy on the batch",
    "reward_model/grad_norm": "Gradient norm",
    "reward_model/lr": "Learning rate",
    "reward/reward": "Reward",
    "reward/kl": "KL from the reference, nats an answer",
    "health/length": "Tokens in an answer",
    "health/diversity": "Diversity",
    "health/safe_refusal_rate": "Refusals of safe prompts",
    "health/stop_rate": "Answers that end",
    "policy/entropy": "Entropy",
    "critic/loss": "The critic's loss",
}


def sectioned(kind: str, metric: str) -> str:
    """A metric's name on a dashboard, on which stages of different kinds do not share a panel."""
    if metric in ("step", "time"):
        return metric
    if kind != "ppo":
        return f"{'reward_model' if kind == 'reward' else kind if kind in TRAINING else 'data'}/{metric}"
    if metric.startswith(("reward_", "unjudged_")):
        return f"reward/{metric}"
    if metric.startswith("value_"):
        return f"critic/{metric.removeprefix('value_')}"
    return f"{next((name for name, own in _PPO_SECTIONS.items() if metric in own), 'policy')}/{metric}"


@dataclass
class _Point:
    """Consecutive steps. Their extremes are kept, so that thinning hides no spike."""

    count: int = 0
    steps: float = 0
    total: float = 0
    low: float = math.inf
    high: float = -math.inf

    def __add__(self, other: "_Point") -> "_Point":
        sums = self.count + other.count, self.steps + other.steps, self.total + other.total
        return _Point(*sums, min(self.low, other.low), max(self.high, other.high))


@dataclass
class Curve:
    points: list[_Point] = field(default_factory=list)
    stride: int = 1
    not_finite: int = 0

    def add(self, step: int, value: float) -> None:
        if not math.isfinite(value):
            self.not_finite += 1
            return
        if not self.points or self.points[-1].count == self.stride:
            if len(self.points) == POINTS:
                self.points = [a + b for a, b in zip(self.points[::2], self.points[1::2], strict=True)]
                self.stride *= 2
            self.points.append(_Point())
        self.points[-1] += _Point(1, step, value, value, value)


def thinned(metrics: Iterable[Row]) -> dict[str, Curve]:
    curves: dict[str, Curve] = defaultdict(Curve)
    for line in metrics:
        for name, value in line.items():
            if name not in ("step", "time"):
                curves[name].add(line["step"], value)
    return curves


def curve_plots(stage: StageRecord) -> tuple[list[Plot], list[Plot]]:
    """The curves to look at first, and the rest."""
    plots = {}
    for metric, curve in thinned(rows(stage.path / "metrics.jsonl")).items():
        key = sectioned(stage.kind, metric)
        note = f"Means of {curve.stride} steps, with their range. " * (curve.stride > 1)
        note += f"Steps with no finite value: {curve.not_finite}." * bool(curve.not_finite)
        png = draw(partial(_paint, points=curve.points), 2.9, 1.9, fit=False)
        plots[key] = Plot(key, _HEADLINES.get(key, key), png, note)
    return [plots.pop(key) for key in _HEADLINES if key in plots], [plots[key] for key in sorted(plots)]


def _paint(axes: "Axes", points: list[_Point]) -> None:
    steps, means = [p.steps / p.count for p in points], [p.total / p.count for p in points]
    axes.fill_between(steps, [p.low for p in points], [p.high for p in points], color=COLOURS[0], alpha=0.15, lw=0)
    axes.plot(steps, means, ".-" if len(points) < 30 else "-", color=COLOURS[0], linewidth=1.3)
    axes.locator_params("x", integer=True, nbins=4, min_n_ticks=1)
    axes.locator_params("y", nbins=4)
    axes.ticklabel_format(axis="y", scilimits=(-3, 4))
    axes.set_xlabel("step", labelpad=1)
