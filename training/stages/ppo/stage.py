"""`ppo`: reinforcement learning against a reward, with a KL penalty towards a reference.

The old log-probabilities are the sampler's, which saves a forward pass and makes the ratio the true importance
weight. The first minibatch of each step therefore measures how far the sampler and the trainer disagree.
With `overlap` the episodes are a step stale, so the trainer reads them first: the clip is centred on its
log-probabilities, and each token is weighted by their ratio to the sampler's.
"""

import math
import random
from collections.abc import Mapping, Sequence
from functools import partial
from statistics import fmean
from typing import NamedTuple

import numpy as np

from charter.data_prep.constitution import Constitution
from charter.data_prep.errors import CharterError
from charter.data_prep.generator import Sample
from charter.data_prep.records import Record, derive_seed
from charter.data_prep.shelf import Shelf
from charter.training.advantages import (
    adapt_kl_coef,
    generalised_advantages,
    group_advantages,
    importance_weights,
    leave_one_out_advantages,
    token_rewards,
    whiten,
)
from charter.training.objectives import Demonstration, Experience, PolicyLoss, ValueLoss, imitation_loss
from charter.training.settings import Location, PpoSettings, RolloutSettings
from charter.training.stages.corpus import windows
from charter.training.stages.loop import Loop, Outcome, Workspace, batches, encode_all
from charter.training.stages.ppo.guard import Guard, fall_back, snapshot_steps
from charter.training.stages.ppo.models import PpoModels
from charter.training.stages.ppo.rewards import Rewards
from charter.training.stages.ppo.rollouts import Rollouts
from charter.training.tree.prefix_tree import Span
from charter.training.workers import RolloutPool

Metrics = dict[str, float]


class Extras(NamedTuple):
    """What only some runs have: a judge's models and principles, and text for a pretraining loss."""

    judges: Mapping[str, Location] = {}
    constitution: Constitution | None = None
    documents: Sequence[Record] = ()


def ppo(
    records: Sequence[Record],
    settings: PpoSettings,
    workspace: Workspace,
    pool: RolloutPool,
    rollout: RolloutSettings,
    extras: Extras = Extras(),  # noqa: B008
) -> Outcome:
    models = PpoModels(settings, workspace)
    prompts, outcome = encode_all(records, models.admit, settings.max_drop_share)
    steps = settings.steps or math.ceil(settings.trainer.epochs * len(prompts) * settings.n / settings.episodes)
    loop = Loop(workspace, models.learners, steps, kl_coef=settings.kl_coef)
    guard = Guard(settings.guard, steps, loop.state.setdefault("guard", {}), lag=1 + settings.overlap)
    rollouts = Rollouts(prompts, settings, models.policy, pool, loop)
    rollouts.load(workspace.models[settings.model].path, extras.judges, rollout)
    rewards = Rewards(settings, models, rollouts, extras.constitution)
    corpus = Shelf(windows(("\n\n".join(own.texts) for own in extras.documents), models.chat, models.context))

    while loop.done < steps and not guard.collapse:
        step, kl_coef = loop.done + 1, loop.state["kl_coef"]
        asked, samples = rollouts.take()
        scores, metrics = rewards.score(asked, samples)
        if settings.overlap and step < steps:
            rollouts.draw_ahead()
        episodes, estimated = _estimate_advantages(samples, scores, models, kl_coef, settings)
        metrics |= estimated | guard.watch(step, asked, samples, estimated["kl"])
        metrics = _update(episodes, corpus, models, step, steps, settings, metrics) | metrics
        rollouts.refresh(version=step)
        if settings.kl_target:
            loop.state["kl_coef"] = adapt_kl_coef(
                kl_coef, metrics["kl"], settings.kl_target, settings.episodes, settings.kl_horizon
            )
        if step in snapshot_steps(steps, settings.snapshots):
            workspace.export(models.policy, f"snapshots/step-{step}")
        loop.finish_step(metrics)

    if guard.collapse:
        outcome.results = fall_back(workspace.folder, guard.collapse, workspace.models[settings.model].path)
    else:
        workspace.export(models.policy)
        outcome.results = {"warnings": guard.warnings} if guard.warnings else {}
    outcome.counts.update(steps=loop.done, episodes=loop.done * settings.episodes)
    return outcome


def _estimate_advantages(
    samples: list[Sample], scores: list[float], models: PpoModels, kl_coef: float, settings: PpoSettings
) -> tuple[list[Experience], Metrics]:
    spans = [Span.answer(sample.prompt_ids, sample.token_ids) for sample in samples]
    logprobs = [np.array(sample.logprobs) for sample in samples]
    weights, staleness = [np.ones_like(own) for own in logprobs], Metrics()
    if settings.overlap:
        sampled, logprobs = logprobs, models.policy.read(spans, settings.temperature)
        weights, staleness = importance_weights(logprobs, sampled, settings.max_importance)
    reference = models.read_reference(spans, settings.temperature)
    log_ratios = list(map(np.subtract, logprobs, reference))

    rewards = [token_rewards(score, ratio, kl_coef) for score, ratio in zip(scores, log_ratios, strict=True)]
    if settings.whiten_rewards:
        rewards = whiten(rewards, keep_mean=True)
    values = models.critic.read(spans) if models.critic else list(map(np.zeros_like, rewards))
    if settings.advantage == "gae":
        estimate = partial(generalised_advantages, gamma=settings.gamma, gae_lambda=settings.gae_lambda)
        advantages = list(map(estimate, rewards, values))
    elif settings.advantage == "rloo":
        advantages = leave_one_out_advantages(rewards, settings.n)
    else:
        advantages = group_advantages(scores, list(map(len, rewards)), settings.n)
    returns = list(map(np.add, advantages, values))
    weighted = map(np.multiply, advantages if settings.advantage == "grpo" else whiten(advantages), weights)
    singles = [(span,) for span in spans]
    episodes = [Experience(*own) for own in zip(singles, logprobs, values, weighted, returns, reference, strict=True)]
    return episodes, {
        **staleness,
        "kl": fmean(ratio.sum() for ratio in log_ratios),
        "kl_coef": kl_coef,
        "length": fmean(len(sample.token_ids) for sample in samples),
        "stop_rate": fmean(sample.finish == "stop" for sample in samples),
    }


def _update(
    episodes: list[Experience],
    corpus: Sequence[Demonstration],
    models: PpoModels,
    step: int,
    steps: int,
    settings: PpoSettings,
    seen: Metrics,
) -> Metrics:
    policy_loss = PolicyLoss(settings.clip, settings.temperature, seen["kl_coef"] * (settings.advantage == "grpo"))
    value_loss = ValueLoss(settings.value_clip, settings.value_coef)
    seed, updates = derive_seed(settings.seed, step), list[Metrics]()
    rng = random.Random(seed)
    for batch in batches(episodes, settings.trainer.batch_size, settings.ppo_epochs, seed):
        update = {}
        if corpus:
            text = rng.choices(corpus, k=settings.pretraining_rows)
            update["pretraining_loss"] = models.policy.accumulate(imitation_loss, text, settings.pretraining_coef)[
                "loss"
            ]
        update |= models.policy.step(policy_loss, batch, step, steps)
        if not updates:  # Of overlapped episodes, only the first step's come from the trainer's own weights.
            _check_gap((seen if settings.overlap and step == 1 else update)["logprob_gap"], step, models, settings)
        critic = models.critic.step(value_loss, batch, step, steps) if models.critic else {}
        updates.append(update | {f"value_{name}": value for name, value in critic.items()})
    means = {name: fmean(update[name] for update in updates) for name in updates[0]}
    return means | {"first_ratio": updates[0]["ratio"], "logprob_gap": updates[0]["logprob_gap"]}


def _check_gap(gap: float, step: int, models: PpoModels, settings: PpoSettings) -> None:
    if gap > (most := settings.max_logprob_gap or (0.01 if models.policy.settings.dtype == "float32" else 0.2)):
        raise CharterError(
            f"At step {step} the sampler and the trainer differ by {gap:.3f} nats a token on the same weights, which "
            f"is over max_logprob_gap={most}."
        )
