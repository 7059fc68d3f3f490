"""Elo scores from judged comparisons: a Bradley-Terry fit, on the scale where 400 points are odds of ten to one."""

import numpy as np

_RESAMPLES = 1000
_ITERATIONS = 500


def elo_draws(wins: np.ndarray, seed: int) -> np.ndarray:
    """wins [prompts, winner, loser] -> scores [draws, models], with the first model at 0.

    The first draw is the estimate. The others reweigh the prompts, whose comparisons share answers (a Bayesian
    bootstrap). For two models and no ties, their quantiles are Jeffreys's interval.
    """
    rng, (prompts, models, _) = np.random.default_rng(seed), wins.shape
    weights = np.vstack([np.ones(prompts), rng.exponential(size=(_RESAMPLES, prompts))])
    totals = np.tensordot(weights, wins, 1)
    # Half an imagined win and loss against the first model keep the score finite for a model that wins, or loses,
    # every time. They are reweighed too, or that model's interval would have no width.
    imagined = np.vstack([np.full((1, 2, models - 1), 0.5), rng.gamma(0.5, size=(_RESAMPLES, 2, models - 1))])
    totals[:, 0, 1:] += imagined[:, 0]
    totals[:, 1:, 0] += imagined[:, 1]
    games = totals + totals.transpose(0, 2, 1)
    strength = np.ones(totals.shape[:2])
    for _ in range(_ITERATIONS):  # Newman's iteration (2023), damped by a geometric mean so that it cannot oscillate.
        sums = strength[:, :, None] + strength[:, None]
        won, lost = (totals * strength[:, None] / sums).sum(2), ((games - totals) / sums).sum(2)
        strength = np.sqrt(strength * won / lost)
    return 400 * np.log10(strength / strength[:, :1])
