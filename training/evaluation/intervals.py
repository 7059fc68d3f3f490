"""Estimates with 95% intervals. In an array of observations, NaN marks one that is missing."""

import math
from collections.abc import Hashable, Sequence
from itertools import compress
from statistics import NormalDist
from typing import TypedDict

import numpy as np
from numpy.typing import ArrayLike

_Z = NormalDist().inv_cdf(0.975)
_TIE = 1e-9

Groups = Sequence[Hashable] | None
"""What each observation belongs to, such as a pair's prompt. None if they are independent."""


class Estimate(TypedDict):
    value: float
    interval: list[float]
    n: int


def side(p: ArrayLike) -> np.ndarray:
    """1 where a probability favours the first, 0 where it favours the second, and 0.5 for a tie."""
    margin = np.asarray(p, float) - 0.5
    return np.where(abs(margin) < _TIE, 0.5, (1 + np.sign(margin)) / 2)


def rate(hits: ArrayLike, groups: Groups = None) -> Estimate:
    """The mean of values from 0 to 1, with Wilson's interval."""
    values = _present(hits)
    share, size = float(values.mean()), len(values) / _design_effect(hits, groups)
    centre = share + _Z**2 / (2 * size)
    reach = _Z * math.sqrt(share * (1 - share) / size + _Z**2 / (4 * size**2))
    low, high = ((centre + sign * reach) / (1 + _Z**2 / size) for sign in (-1, 1))
    return Estimate(value=share, interval=[max(0, min(low, share)), min(1, max(high, share))], n=len(values))


def mean(observations: ArrayLike) -> Estimate:
    values = _present(observations)
    centre, reach = float(values.mean()), _Z * float(values.std()) / math.sqrt(max(1, len(values) - 1))
    return Estimate(value=centre, interval=[centre - reach, centre + reach], n=len(values))


def rate_change(differences: ArrayLike, groups: Groups = None) -> Estimate:
    """The mean of paired differences between rates. One imagined change each way keeps a small sample's interval
    honest (Bonett and Price)."""
    values = _present(differences)
    padded = mean([*values, -1, 1])
    reach = (padded["interval"][1] - padded["value"]) * math.sqrt(_design_effect(differences, groups))
    low, high = padded["value"] - reach, padded["value"] + reach
    change = float(values.mean())
    return Estimate(value=change, interval=[max(-1, min(low, change)), min(1, max(high, change))], n=len(values))


def _design_effect(observations: ArrayLike, groups: Groups) -> float:
    """How many observations are worth one independent one, given how far those of a group resemble each other."""
    if groups is None:
        return 1
    values = _present(observations)
    names = list(compress(groups, ~np.isnan(np.asarray(observations, float))))
    places = {name: place for place, name in enumerate(dict.fromkeys(names))}
    residuals = values - values.mean()
    if not (spread := (residuals**2).sum()):
        return len(values) / len(places)
    return max(1, float((np.bincount([places[name] for name in names], residuals) ** 2).sum() / spread))


def _present(observations: ArrayLike) -> np.ndarray:
    values = np.asarray(observations, float)
    return values[~np.isnan(values)]
