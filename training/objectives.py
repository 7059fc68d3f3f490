"""The losses. Each is a sum over its rows, and the step divides once, so the result ignores how rows are batched."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Generic, Protocol, TypeVar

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
    spans: tuple[Span, Span]
    p_first: float


@dataclass(frozen=True)
class Experience:
    """One PPO episode. Each array has an entry for every answer token."""

    spans: tuple[Span]
    logprobs: np.ndarray
    values: np.ndarray
    advantages: np.ndarray
    returns: np.ndarray


Row = TypeVar("Row", Demonstration, Comparison, Experience, contravariant=True)


class Objective(Protocol, Generic[Row]):
    def __call__(self, network: Network, rows: Sequence[Row]) -> Sums: ...


def terms(row: Demonstration | Comparison | Experience) -> int:
    """How many terms a row adds to its loss: one for each answer token, or one for a pair."""
    return sum(len(span.targets) for span in row.spans) or 1


def imitation_loss(network: Network, rows: Sequence[Demonstration]) -> Sums:
    return {"loss": -network(_spans(rows)).values.sum()}


def preference_loss(network: Network, rows: Sequence[Comparison]) -> Sums:
    """Cross-entropy between the soft label and the Bradley-Terry probability that the first answer wins."""
    scores = network(_spans(rows)).values
    margin = scores[0::2] - scores[1::2]
    p_first = margin.new_tensor([row.p_first for row in rows])
    return {
        "loss": functional.binary_cross_entropy_with_logits(margin, p_first, reduction="sum"),
        "accuracy": ((1 + margin.sign() * (p_first - 0.5).sign()) / 2).sum(),
    }


@dataclass(frozen=True)
class PolicyLoss:
    """PPO's clipped surrogate. The old log-probabilities come with the rows."""

    clip: float
    temperature: float

    def __call__(self, network: Network, rows: Sequence[Experience]) -> Sums:
        logprobs, entropy = network(_spans(rows), self.temperature, entropy=True)
        advantages = _joined([row.advantages for row in rows], logprobs)
        log_ratio = logprobs - _joined([row.logprobs for row in rows], logprobs)
        ratio = log_ratio.exp()
        plain, clipped = -advantages * ratio, -advantages * ratio.clamp(1 - self.clip, 1 + self.clip)
        return {
            "loss": torch.maximum(plain, clipped).sum(),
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


def _spans(rows: Sequence[Demonstration | Comparison | Experience]) -> list[Span]:
    return [span for row in rows for span in row.spans]


def _joined(arrays: list[np.ndarray], like: Tensor) -> Tensor:
    return like.new_tensor(np.concatenate(arrays))
