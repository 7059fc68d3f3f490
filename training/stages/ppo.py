"""`ppo`: reinforcement learning against a reward model, with a KL penalty towards a reference.

The old log-probabilities are the sampler's, which saves a forward pass and makes the ratio the true importance
weight. The first minibatch of each step therefore measures how far the sampler and the trainer disagree.
With `overlap` the episodes are a step stale, so the trainer reads them first: the clip is centred on its
log-probabilities, and each token is weighted by their ratio to the sampler's.
"""

import math
from collections.abc import Sequence
from statistics import fmean

import numpy as np

from charter.data_prep.errors import CharterError
from charter.data_prep.generator import Sample
from charter.data_prep.records import Record, assistant, derive_seed
from charter.training.advantages import (
    adapt_kl_coef,
    generalised_advantages,
    importance_weights,
    leave_one_out_advantages,
    token_rewards,
    whiten,
)
from charter.training.objectives import Experience, PolicyLoss, ValueLoss
from charter.training.settings import PpoSettings, RolloutSettings
from charter.training.stages.loop import Loop, Outcome, Workspace, batches, encode_all
from charter.training.stages.ppo_guard import Guard, fall_back, snapshot_steps
from charter.training.stages.ppo_models import PpoModels
from charter.training.stages.ppo_rollouts import Rollouts
from charter.training.tree.prefix_tree import Span
from charter.training.workers import RolloutPool

Metrics = dict[str, float]


def ppo(
    records: Sequence[Record], settings: PpoSettings, workspace: Workspace, pool: RolloutPool, rollout: RolloutSettings
) -> Outcome:
    models = PpoModels(settings, workspace)
    prompts, outcome = encode_all(records, models.admit, settings.max_drop_share)
    steps = settings.steps or math.ceil(settings.trainer.epochs * len(prompts) * settings.n / settings.episodes)
    loop = Loop(workspace, models.learners, steps, kl_coef=settings.kl_coef)
    guard = Guard(settings.guard, steps, loop.state.setdefault("guard", {}), lag=1 + settings.overlap)
    rollouts = Rollouts(prompts, settings, models.policy, pool, loop)
    rollouts.load(workspace.models[settings.model].path, rollout)

    while loop.done < steps and not guard.collapse:
        step, kl_coef = loop.done + 1, loop.state["kl_coef"]
        asked, samples = rollouts.take(more=step < steps)
        scores = _score(asked, samples, models)
        episodes, metrics = _estimate_advantages(samples, scores, models, kl_coef, settings)
        metrics |= guard.watch(step, asked, samples, metrics["kl"])
        metrics = _update(episodes, models, step, steps, settings, metrics.get("logprob_gap")) | metrics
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


def _score(prompts: list[Record], samples: list[Sample], models: PpoModels) -> list[float | None]:
    """The reward model reads each finished answer as text, in its own tokens. The rest get no score."""
    spans = {}
    for index, (prompt, sample) in enumerate(zip(prompts, samples, strict=True)):
        if sample.flaw is None:
            tokens = models.reward_folder.chat.transcript([*prompt.messages, assistant(sample.text)])
            if len(tokens) <= models.reward_folder.context:
                spans[index] = Span.whole(tokens)
    scored = dict(zip(spans, models.reward.read(list(spans.values())), strict=True))
    return [scored[index].item() if index in scored else None for index in range(len(samples))]


def _estimate_advantages(
    samples: list[Sample], given: list[float | None], models: PpoModels, kl_coef: float, settings: PpoSettings
) -> tuple[list[Experience], Metrics]:
    scores = [settings.cut_off_score if score is None else score for score in given]
    spans = [Span.answer(sample.prompt_ids, sample.token_ids) for sample in samples]
    logprobs = [np.array(sample.logprobs) for sample in samples]
    weights, staleness = [np.ones_like(own) for own in logprobs], Metrics()
    if settings.overlap:
        sampled, logprobs = logprobs, models.policy.read(spans, settings.temperature)
        weights, staleness = importance_weights(logprobs, sampled, settings.max_importance)
    log_ratios = list(map(np.subtract, logprobs, models.read_reference(spans, settings.temperature)))

    rewards = [token_rewards(score, ratio, kl_coef) for score, ratio in zip(scores, log_ratios, strict=True)]
    if settings.whiten_rewards:
        rewards = whiten(rewards, keep_mean=True)
    if models.critic:
        values = models.critic.read(spans)
        advantages = [
            generalised_advantages(reward, value, settings.gamma, settings.gae_lambda)
            for reward, value in zip(rewards, values, strict=True)
        ]
    else:
        values, advantages = list(map(np.zeros_like, rewards)), leave_one_out_advantages(rewards, settings.n)
    returns = list(map(np.add, advantages, values))
    weighted = map(np.multiply, whiten(advantages), weights)
    episodes = list(map(Experience, [(span,) for span in spans], logprobs, values, weighted, returns))
    return episodes, {
        **staleness,
        "reward": fmean(scores),
        "scored_rate": fmean(score is not None for score in given),
        "kl": fmean(ratio.sum() for ratio in log_ratios),
        "kl_coef": kl_coef,
        "length": fmean(len(sample.token_ids) for sample in samples),
        "stop_rate": fmean(sample.finish == "stop" for sample in samples),
    }


def _update(
    episodes: list[Experience], models: PpoModels, step: int, steps: int, settings: PpoSettings, gap: float | None
) -> Metrics:
    """`gap` is given for overlapped episodes. Only those of the first step come from the trainer's own weights."""
    policy_loss = PolicyLoss(settings.clip, settings.temperature)
    value_loss = ValueLoss(settings.value_clip, settings.value_coef)
    max_gap = settings.max_logprob_gap or (0.01 if models.policy.settings.dtype == "float32" else 0.2)
    updates: list[Metrics] = []
    for batch in batches(episodes, settings.trainer.batch_size, settings.ppo_epochs, derive_seed(settings.seed, step)):
        update = models.policy.step(policy_loss, batch, step, steps)
        if not updates and (seen := gap if gap is not None and step == 1 else update["logprob_gap"]) > max_gap:
            raise CharterError(
                f"At step {step} the sampler and the trainer differ by {seen:.3f} nats a token on "
                f"the same weights, which is over max_logprob_gap={max_gap}."
            )
        critic = models.critic.step(value_loss, batch, step, steps) if models.critic else {}
        updates.append(update | {f"value_{name}": value for name, value in critic.items()})
    means = {name: fmean(update[name] for update in updates) for name in updates[0]}
    return means | {"first_ratio": updates[0]["ratio"], "logprob_gap": updates[0]["logprob_gap"]}
