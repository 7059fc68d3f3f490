"""From scored episodes to advantages. Episodes are never padded: each array is as long as its answer."""

from collections.abc import Sequence

import numpy as np


def token_rewards(score: float, log_ratio: np.ndarray, kl_coef: float) -> np.ndarray:
    """The KL penalty on every token, and the score on the last one. `log_ratio` is policy minus reference."""
    rewards = -kl_coef * log_ratio
    rewards[-1] += score
    return rewards


def generalised_advantages(rewards: np.ndarray, values: np.ndarray, gamma: float, gae_lambda: float) -> np.ndarray:
    """GAE, where `values[t]` is the value before token t, and nothing follows the last token."""
    advantages = rewards + gamma * np.append(values[1:], np.float64(0)) - values
    for t in reversed(range(len(advantages) - 1)):
        advantages[t] += gamma * gae_lambda * advantages[t + 1]
    return advantages


def whiten(episodes: Sequence[np.ndarray], keep_mean: bool = False) -> list[np.ndarray]:
    """Scale to unit variance over all the episodes' tokens."""
    tokens = np.concatenate(episodes)
    mean, spread = tokens.mean(), np.sqrt(tokens.var() + 1e-8)
    return [(episode - mean) / spread + mean * keep_mean for episode in episodes]


def importance_weights(
    current: Sequence[np.ndarray], sampled: Sequence[np.ndarray], cap: float
) -> tuple[list[np.ndarray], dict[str, float]]:
    """How much likelier each token is now than when it was drawn, up to `cap`, and metrics of that."""
    log_ratios = list(map(np.subtract, current, sampled))
    weights = [np.minimum(np.exp(log_ratio), cap) for log_ratio in log_ratios]
    return weights, {
        "logprob_gap": float(np.abs(np.concatenate(log_ratios)).mean()),
        "importance": float(np.concatenate(weights).mean()),
        "importance_capped": float((np.concatenate(log_ratios) > np.log(cap)).mean()),
    }


def adapt_kl_coef(kl_coef: float, kl: float, target: float, episodes: int, horizon: int) -> float:
    """The proportional controller of Ziegler et al. (2019), with its error limited to 20%."""
    return kl_coef * (1 + float(np.clip(kl / target - 1, -0.2, 0.2)) * min(episodes / horizon, 1))


def group_advantages(scores: Sequence[float], lengths: Sequence[int], n: int) -> list[np.ndarray]:
    """GRPO: for every token, how many standard deviations its episode's score is above its prompt's mean."""
    groups = np.reshape(scores, (-1, n))
    gains = (groups - groups.mean(1, keepdims=True)) / (groups.std(1, ddof=1, keepdims=True) + 1e-4)
    return list(map(np.full, lengths, gains.flat))


def leave_one_out_advantages(rewards: Sequence[np.ndarray], n: int) -> list[np.ndarray]:
    """For every token, its episode's return less the mean return of the prompt's n - 1 other episodes."""
    returns = np.array([reward.sum() for reward in rewards]).reshape(-1, n)
    gains = (returns - returns.mean(1, keepdims=True)) * n / (n - 1)
    return [np.full(len(reward), gain) for reward, gain in zip(rewards, gains.flat, strict=True)]
