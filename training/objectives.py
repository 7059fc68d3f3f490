"""The losses. Each is a sum over its rows, and the step divides once, so the result ignores how rows are batched."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Protocol

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from charter.training.models.networks import Network
from charter.training.tree.prefix_tree import Span

Sums = dict[str, Tensor]
"""Scalars summed over a micro-batch. "loss" is minimised, and the others are logged."""


@dataclass(frozen=True)
class Demonstration:
    """The answers to imitate in one conversation."""

    spans: Sequence[Span]


@dataclass(frozen=True)
class Comparison:
    """A prompt's answers, and pairs of them as (a place, another, the probability that the first is better)."""

    spans: Sequence[Span]
    pairs: Sequence[tuple[int, int, float]]
    reference: Sequence[float] = ()
    """For DPO, the reference's log-probability of each answer."""


@dataclass(frozen=True)
class Experience:
    """One PPO episode. Each array has an entry for every answer token."""

    spans: tuple[Span]
    logprobs: np.ndarray
    values: np.ndarray
    advantages: np.ndarray
    returns: np.ndarray
    reference: np.ndarray


type Row = Demonstration | Comparison | Experience


class Objective[R: Row](Protocol):
    def __call__(self, network: Network, rows: Sequence[R]) -> Sums: ...


def terms(row: Row) -> int:
    """How many terms a row adds to its loss: one for each answer token, or one for a prompt's comparisons."""
    return 1 if isinstance(row, Comparison) else sum(len(span.targets) for span in row.spans)


def imitation_loss(network: Network, rows: Sequence[Demonstration]) -> Sums:
    logprobs, likeliest = network(_spans(rows), detail="likeliest")
    return {"loss": -logprobs.sum(), "accuracy": likeliest.sum()}


def preference_loss(network: Network, rows: Sequence[Comparison]) -> Sums:
    return _bradley_terry(network(_spans(rows)).values, rows)


@dataclass(frozen=True)
class DpoLoss:
    """The preference loss, where an answer's score is `beta` times its log-ratio to the reference."""

    beta: float

    def __call__(self, network: Network, rows: Sequence[Comparison]) -> Sums:
        spans = _spans(rows)
        logprobs = network(spans).values
        totals = torch.stack([own.sum() for own in logprobs.split([span.reads for span in spans])])
        log_ratios = totals - totals.new_tensor([total for row in rows for total in row.reference])
        means = [own.mean() for own in log_ratios.split([len(row.spans) for row in rows])]
        return _bradley_terry(self.beta * log_ratios, rows) | {"log_ratio": torch.stack(means).sum()}


def _bradley_terry(scores: Tensor, rows: Sequence[Comparison]) -> Sums:
    """scores [answers]. Cross-entropy between each pair's label and the chance that its first answer wins.

    A row's pairs are averaged, so that a prompt with nine answers counts no more than one with two.
    """
    starts = accumulate((len(row.spans) for row in rows), initial=0)
    pairs = [
        (at + a, at + b, p, 1 / len(row.pairs)) for row, at in zip(rows, starts, strict=False) for a, b, p in row.pairs
    ]
    first, second, labels, shares = map(list, zip(*pairs, strict=True))
    margin, p_first, weight = scores[first] - scores[second], scores.new_tensor(labels), scores.new_tensor(shares)
    return {
        "loss": functional.binary_cross_entropy_with_logits(margin, p_first, weight, reduction="sum"),
        "accuracy": (weight * (1 + margin.sign() * (p_first - 0.5).sign()) / 2).sum(),
    }


@dataclass(frozen=True)
class PolicyLoss:
    """PPO's clipped surrogate. The old log-probabilities come with the rows."""

    clip: float
    temperature: float
    kl_coef: float = 0
    """GRPO's penalty, which is in the loss and not in the reward."""

    def __call__(self, network: Network, rows: Sequence[Experience]) -> Sums:
        logprobs, entropy = network(_spans(rows), self.temperature, detail="entropy")
        advantages = _joined([row.advantages for row in rows], logprobs)
        log_ratio = logprobs - _joined([row.logprobs for row in rows], logprobs)
        ratio = log_ratio.exp()
        plain, clipped = -advantages * ratio, -advantages * ratio.clamp(1 - self.clip, 1 + self.clip)
        loss = torch.maximum(plain, clipped)
        if self.kl_coef:
            gap = _joined([row.reference for row in rows], logprobs) - logprobs
            loss = loss + self.kl_coef * (gap.exp() - gap - 1)
        return {
            "loss": loss.sum(),
            "ratio": ratio.sum(),
            "clip_fraction": (clipped > plain).sum(),
            "approx_kl": (ratio - 1 - log_ratio).sum(),
            "logprob_gap": log_ratio.abs().sum(),
            "entropy": entropy.sum(),
        }


@dataclass(frozen=True)
class ValueLoss:
    clip: float
    coefficient: float

    def __call__(self, network: Network, rows: Sequence[Experience]) -> Sums:
        values = network(_spans(rows)).values
        old = _joined([row.values for row in rows], values)
        returns = _joined([row.returns for row in rows], values)
        plain, clipped = (values - returns) ** 2, (values.clamp(old - self.clip, old + self.clip) - returns) ** 2
        return {
            "loss": self.coefficient * torch.maximum(plain, clipped).sum() / 2,
            "clip_fraction": (clipped > plain).sum(),
        }


def _spans(rows: Sequence[Row]) -> list[Span]:
    return [span for row in rows for span in row.spans]


def _joined(arrays: list[np.ndarray], like: Tensor) -> Tensor:
    return like.new_tensor(np.concatenate(arrays))
