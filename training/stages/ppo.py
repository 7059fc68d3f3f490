"""`ppo`: reinforcement learning against a reward model, with a KL penalty towards a reference.

The old log-probabilities are the sampler's, which saves a forward pass and makes the ratio the true importance
weight. The first minibatch of each step therefore measures how far the sampler and the trainer disagree.
"""

import math
from collections.abc import Sequence
from itertools import chain, islice
from statistics import fmean

import numpy as np

from charter.data_prep.errors import CharterError
from charter.data_prep.generator import Request, Sample
from charter.data_prep.records import Record, assistant, derive_seed
from charter.data_prep.settings import Sampling
from charter.training.advantages import (
    adapt_kl_coef,
    generalised_advantages,
    leave_one_out_advantages,
    token_rewards,
    whiten,
)
from charter.training.objectives import Experience, PolicyLoss, ValueLoss
from charter.training.rollout.worker import POLICY, RolloutWorker
from charter.training.settings import PpoSettings, RolloutSettings
from charter.training.stages.loop import Loop, Outcome, Workspace, batches, encode_all, epochs
from charter.training.stages.ppo_guard import Guard, fall_back, snapshot_steps
from charter.training.stages.ppo_models import PpoModels
from charter.training.tree.prefix_tree import Span
from charter.training.workers import RolloutPool

Metrics = dict[str, float]


def ppo(
    records: Sequence[Record], settings: PpoSettings, workspace: Workspace, pool: RolloutPool, rollout: RolloutSettings
) -> Outcome:
    models = PpoModels(settings, workspace)
    prompts, outcome = encode_all(records, models.admit, settings.max_drop_share)
    rollout = rollout.model_copy(update={"dtype": models.policy.settings.dtype})
    pool.each(RolloutWorker.load, {POLICY: workspace.models[settings.model].path}, rollout)

    per_step = settings.episodes // settings.n
    steps = settings.steps or math.ceil(settings.trainer.epochs * len(prompts) / per_step)
    loop = Loop(workspace, models.learners, steps, kl_coef=settings.kl_coef)
    guard = Guard(settings.guard, steps, loop.state.setdefault("guard", {}))
    stream = islice(chain.from_iterable(epochs(prompts, settings.seed)), loop.done * per_step, None)
    if loop.done:
        models.policy.send_weights(pool, version=loop.done)

    while loop.done < steps and not guard.collapse:
        step, kl_coef = loop.done + 1, loop.state["kl_coef"]
        asked = [prompt for prompt in islice(stream, per_step) for _ in range(settings.n)]
        samples = _sample(asked, pool, step, settings)
        scores = _score(asked, samples, models)
        episodes, metrics = _estimate_advantages(samples, scores, models, kl_coef, settings)
        metrics |= guard.watch(step, asked, samples, metrics["kl"])
        metrics |= _update(episodes, models, step, steps, settings)
        models.policy.send_weights(pool, version=step)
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


def _sample(prompts: list[Record], pool: RolloutPool, step: int, settings: PpoSettings) -> list[Sample]:
    requests = [
        Request(prompt.messages, derive_seed(settings.seed, "ppo", prompt.id, step, episode))
        for episode, prompt in enumerate(prompts)
    ]
    size = math.ceil(len(requests) / pool.size)
    shares = [requests[worker * size : (worker + 1) * size] for worker in range(pool.size)]
    sampling = Sampling(temperature=settings.temperature, max_new_tokens=settings.max_new_tokens)
    samples = list(chain.from_iterable(pool.scatter(RolloutWorker.roll_out, shares, sampling)))
    if stale := {sample.version for sample in samples} - {step - 1}:
        raise CharterError(f"Step {step} needs weights of version {step - 1}, but a rollout used {min(stale)}.")
    return samples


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
    log_ratios = list(map(np.subtract, logprobs, models.reference.read(spans, settings.temperature)))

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
    episodes = list(map(Experience, [(span,) for span in spans], logprobs, values, whiten(advantages), returns))
    return episodes, {
        "reward": fmean(scores),
        "scored_rate": fmean(score is not None for score in given),
        "kl": fmean(ratio.sum() for ratio in log_ratios),
        "kl_coef": kl_coef,
        "length": fmean(len(sample.token_ids) for sample in samples),
        "stop_rate": fmean(sample.finish == "stop" for sample in samples),
    }


def _update(episodes: list[Experience], models: PpoModels, step: int, steps: int, settings: PpoSettings) -> Metrics:
    policy_loss = PolicyLoss(settings.clip, settings.temperature)
    value_loss = ValueLoss(settings.value_clip, settings.value_coef)
    max_gap = settings.max_logprob_gap or (0.01 if models.policy.settings.dtype == "float32" else 0.2)
    updates: list[Metrics] = []
    for batch in batches(episodes, settings.trainer.batch_size, settings.ppo_epochs, derive_seed(settings.seed, step)):
        update = models.policy.step(policy_loss, batch, step, steps)
        if not updates and update["logprob_gap"] > max_gap:
            raise CharterError(
                f"At step {step} the sampler and the trainer differ by {update['logprob_gap']:.3f} nats a token on "
                f"the same weights, which is over max_logprob_gap={max_gap}."
            )
        critic = models.critic.step(value_loss, batch, step, steps) if models.critic else {}
        updates.append(update | {f"value_{name}": value for name, value in critic.items()})
    means = {name: fmean(update[name] for update in updates) for name in updates[0]}
    return means | {"first_ratio": updates[0]["ratio"], "logprob_gap": updates[0]["logprob_gap"]}
