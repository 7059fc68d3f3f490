import numpy as np
import pytest
from scipy import optimize, special, stats

from charter.training.evaluation.elo import elo_draws

POINTS = 400 / np.log(10)


def duel(won, lost):
    return np.array([[[0, 0], [1, 0]]] * won + [[[0, 1], [0, 0]]] * lost, float)


@pytest.mark.parametrize("skills", [(0, 1, -1, 0.5), (0, 9, 18, 27)])
def test_the_scores_maximise_the_bradley_terry_likelihood(skills):
    rng, wins = np.random.default_rng(0), np.zeros((60, 4, 4))
    for a, b in [(1, 0), (2, 0), (3, 0), (2, 1), (3, 2)]:
        wins[:, a, b] = rng.random(60) < special.expit(skills[a] - skills[b])
        wins[:, b, a] = 1 - wins[:, a, b]
    totals = wins.sum(0)
    totals[0, 1:] += 0.5
    totals[1:, 0] += 0.5

    def loss(free):
        scores = np.append(0, free)
        return -(totals * special.log_expit(scores[:, None] - scores)).sum()

    fitted = optimize.minimize(loss, np.zeros(3)).x
    assert elo_draws(wins, seed=0)[0] == pytest.approx(np.append(0, fitted) * POINTS, abs=0.1)


@pytest.mark.parametrize(("won", "lost"), [(30, 10), (12, 0), (2, 0)])
def test_between_two_models_the_interval_is_jeffreys_even_for_a_clean_sweep(won, lost):
    chances = special.expit(elo_draws(duel(won, lost), seed=0)[1:, 1] / POINTS)
    expected = stats.beta(won + 0.5, lost + 0.5).interval(0.95)
    assert np.quantile(chances, [0.025, 0.975]) == pytest.approx(expected, abs=0.04)
