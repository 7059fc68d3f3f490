"""Elo scores from judged comparisons: a Bradley-Terry fit, on the scale where 400 points are odds of ten to one."""

import numpy as np

_RESAMPLES = 1000
_ITERATIONS = 500


def elo_draws(wins: np.ndarray, seed: int) -> np.ndarray:
    """wins [prompts, winner, loser] -> scores [draws, models], with the first model at 0.

    The first draw is the estimate. The others resample the prompts, whose comparisons share answers.
    """
    rng, prompts = np.random.default_rng(seed), len(wins)
    resampled = (wins[rng.integers(prompts, size=prompts)].sum(0) for _ in range(_RESAMPLES))
    totals = np.stack([wins.sum(0), *resampled])
    # One imagined tie with the first model keeps the score finite for a model that wins, or loses, every time.
    totals[:, 0, 1:] += 0.5
    totals[:, 1:, 0] += 0.5
    games = totals + totals.transpose(0, 2, 1)
    strength = np.ones(totals.shape[:2])
    for _ in range(_ITERATIONS):  # Newman's iteration (2023), damped by a geometric mean so that it cannot oscillate.
        sums = strength[:, :, None] + strength[:, None]
        won, lost = (totals * strength[:, None] / sums).sum(2), ((games - totals) / sums).sum(2)
        strength = np.sqrt(strength * won / lost)
    return 400 * np.log10(strength / strength[:, :1])
