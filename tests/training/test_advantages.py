import numpy as np
import pytest

from charter.training.advantages import (
    adapt_kl_coef,
    generalised_advantages,
    group_advantages,
    leave_one_out_advantages,
    token_rewards,
    whiten,
)


def test_the_score_lands_once_on_the_last_token():
    assert token_rewards(2.0, np.array([1.0, -2.0, 0.5]), kl_coef=0.1) == pytest.approx([-0.1, 0.2, 1.95])


def test_a_three_token_episode_matches_hand_computed_gae():
    advantages = generalised_advantages(np.array([0.1, -0.2, 1.0]), np.array([0.5, 0.3, 0.4]), 0.9, 0.5)
    # The deltas are -0.13, -0.14 and 0.6, and each step back multiplies by 0.45.
    assert advantages == pytest.approx([-0.0715, 0.13, 0.6])


def test_whitening_weighs_every_token_alike_however_long_its_episode():
    short, long = whiten([np.array([7.0]), np.array([3.0, 3.0, 3.0, 3.0])])
    assert [*short, *long] == pytest.approx([2, -0.5, -0.5, -0.5, -0.5])
    assert np.concatenate(whiten([np.array([7.0]), np.array([3.0] * 4)], keep_mean=True)).mean() == pytest.approx(3.8)


def test_whitening_one_token_is_finite():
    assert whiten([np.array([5.0])])[0] == pytest.approx([0])


@pytest.mark.parametrize(("kl", "expected"), [(6.6, 0.101), (60, 0.102), (0, 0.098), (6, 0.1)])
def test_the_kl_coefficient_follows_the_kl(kl, expected):
    assert adapt_kl_coef(0.1, kl, target=6, episodes=100, horizon=1000) == pytest.approx(expected)


def test_leave_one_out_sets_each_return_against_the_prompts_other_answers():
    rewards = [[1, 5], [3], [0, 0, 0], [7], [7], [-1, 11]]
    advantages = leave_one_out_advantages([np.array(reward, float) for reward in rewards], n=3)
    assert [own.tolist() for own in advantages] == [[4.5, 4.5], [0], [-4.5] * 3, [-1.5], [-1.5], [3, 3]]


def test_grpo_standardises_the_scores_within_a_prompt():
    gains = group_advantages([1, 3, 5, 5], [1, 2, 1, 1], n=2)
    assert np.concatenate(gains) == pytest.approx([-0.70706, 0.70706, 0.70706, 0, 0], abs=1e-5)
