import math

import numpy as np
import pytest
from scipy import stats

from charter.training.evaluation.intervals import mean, rate, rate_change


def wilson(hits, n):
    return pytest.approx(list(stats.binomtest(hits, n).proportion_ci(method="wilson")))


@pytest.mark.parametrize(("hits", "n"), [(0, 10), (1, 1), (7, 10), (100, 200), (200, 200)])
def test_a_rate_has_wilsons_interval(hits, n):
    assert rate([1] * hits + [0] * (n - hits)) == {"value": hits / n, "interval": wilson(hits, n), "n": n}


@pytest.mark.parametrize("hits", [14, 20])
def test_copies_within_a_group_count_as_one_observation(hits):
    found = rate(np.repeat([1] * hits + [0] * (20 - hits), 5), np.repeat(range(20), 5).tolist())
    assert (found["interval"], found["n"]) == (wilson(hits, 20), 100)


def test_groups_never_narrow_an_interval():
    assert rate([1, 0] * 10, np.repeat(range(10), 2).tolist())["interval"] == wilson(10, 20)


def test_a_mean_has_the_normal_interval():
    values = [3, 9, 4, 8, 11]
    assert mean(values)["interval"] == pytest.approx(stats.norm.interval(0.95, 7, stats.sem(values)))


@pytest.mark.parametrize("estimate", [rate, mean, rate_change])
def test_a_missing_observation_is_left_out(estimate):
    assert estimate([1, math.nan, 0, 1]) == estimate([1, 0, 1])


def test_two_changes_are_not_enough_to_be_sure_of_but_twenty_are():
    assert rate_change([1, 1])["interval"][0] < 0 < rate_change([1] * 20)["interval"][0]
