import shutil
from dataclasses import replace
from functools import partial
from statistics import fmean

import numpy as np
import pytest
from pydantic import ValidationError
from transformers import AutoTokenizer

from charter.data_prep.errors import CharterError
from charter.data_prep.records import Record, user
from charter.training.roles import Role
from charter.training.rollout.worker import RolloutWorker
from charter.training.settings import PpoSettings, RolloutSettings
from charter.training.stages.ppo import stage as ppo_module
from charter.training.stages.ppo.guard import snapshots
from charter.training.stages.ppo.stage import ppo
from charter.training.trainer import Trainer
from charter.training.workers import InProcess
from tests.tiny import INST, end_answers_early, make_model, make_tokenizer, stock

PROMPTS = [Record(id=str(index), messages=[user(f"question {index}")]) for index in range(5)]


class Watched(InProcess):
    """A rollout pool that keeps what it sampled, after passing each sample through `tamper`."""

    def __init__(self, tamper=lambda sample: sample):
        super().__init__(RolloutWorker())
        self.tamper, self.seen = tamper, []

    def start(self, method, shares, *args):
        if method is not RolloutWorker.roll_out:
            return super().start(method, shares, *args)
        (samples,) = super().start(method, shares, *args)()
        samples = [self.tamper(sample) for sample in samples]
        self.seen += zip(shares[0], samples, strict=True)
        return lambda: [samples]


@pytest.fixture
def settings_for(tmp_path):
    def make(family="llama", config=(), trainer=(), **changes):
        policy = make_model(tmp_path / "policy", family, **dict(config))
        end_answers_early(policy, 30)
        defaults = {
            "model": str(policy),
            "reward_model": str(make_model(tmp_path / "reward", reward=True, seed=1)),
            "data": "prompts",
            "steps": 3,
            "episodes": 8,
            "max_new_tokens": 8,
            "trainer": {"dtype": "float32", "lr": 0.003, "batch_size": 4, **dict(trainer)},
        }
        return PpoSettings(**defaults | changes)

    return make


def run(settings, space, pool=None):
    results(settings, space, pool)
    return space.journal.steps


def results(settings, space, pool=None):
    return ppo(PROMPTS, settings, space, pool or Watched(), RolloutSettings(cache_gb=0.01)).results


def weights(folder):
    return (folder / "model.safetensors").read_bytes()


@pytest.fixture
def brevity(settings_for, monkeypatch):
    """Settings for a toy task whose reward model has a planted exploit: the less that is said, the more it pays."""
    read = Role.read

    def planted(role, spans, *rest):
        return [np.array([-len(s.tokens) / 10]) for s in spans] if role.name == "reward" else read(role, spans, *rest)

    monkeypatch.setattr(Role, "read", planted)
    trainer = {"lr": 0.02, "batch_size": 128, "schedule": "constant", "checkpoint_every": 2}
    task = {"episodes": 128, "n": 4, "advantage": "rloo", "max_new_tokens": 12, "cut_off_score": -3.5, "kl_coef": 0}
    return partial(settings_for, config={"initializer_range": 0.02}, trainer=trainer, **task)


@pytest.mark.parametrize(("temperature", "lora"), [(0.5, False), (1.5, False), (1.0, True)])
def test_the_first_ratio_of_every_step_is_one(temperature, lora, settings_for, workspace):
    settings = settings_for(temperature=temperature, ppo_epochs=2, trainer={"lora": lora})
    steps = run(settings, workspace(settings))
    assert steps[1]["kl"] == pytest.approx(0, abs=1e-4)
    assert abs(steps[3]["kl"]) > 1e-3
    for metrics in steps.values():
        assert metrics["first_ratio"] == pytest.approx(1, abs=1e-5)
        assert metrics["logprob_gap"] < 1e-4
        assert metrics["approx_kl"] > 1e-6  # Later minibatches are off-policy, so the check above can fail.


@pytest.mark.parametrize("lora", [False, True])
def test_in_bfloat16_the_sampler_follows_the_trainer_to_within_rounding(lora, settings_for, workspace):
    settings = settings_for(trainer={"dtype": "bfloat16", "lora": lora})
    steps = run(settings, workspace(settings))
    assert max(metrics["logprob_gap"] for metrics in steps.values()) < 0.03


def test_a_prompt_that_leaves_the_reward_model_no_room_for_an_answer_is_dropped(settings_for, workspace, tmp_path):
    short = make_model(tmp_path / "short", reward=True, max_position_embeddings=30)
    settings = settings_for(reward_model=str(short), critic=str(tmp_path / "policy"), max_new_tokens=25)
    with pytest.raises(CharterError, match="too_long: 5"):
        run(settings, workspace(settings))


def test_dropout_is_off_while_gradient_checkpointing_is_on(settings_for, workspace, trainers, monkeypatch):
    from transformers.models.gpt2.modeling_gpt2 import GPT2Attention

    passes, forward = [], GPT2Attention.forward
    monkeypatch.setattr(GPT2Attention, "forward", lambda *args, **kwargs: passes.append(1) or forward(*args, **kwargs))
    dropout = {"attn_pdrop": 0.5, "resid_pdrop": 0.5, "embd_pdrop": 0.5}
    counts = []
    for checkpointing in (False, True):
        settings = settings_for("gpt2", dropout, {"gradient_checkpointing": checkpointing, "batch_size": 8}, steps=1)
        (metrics,) = run(settings, workspace(settings, str(checkpointing))).values()
        assert (metrics["clip_fraction"], metrics["value_clip_fraction"], metrics["logprob_gap"] < 1e-4) == (0, 0, True)
        counts.append(len(passes))
        passes.clear()
    assert counts[1] == counts[0] + 2  # Backward ran each of the policy's two layers again.


def test_a_reward_model_with_another_size_and_tokenizer_scores_the_text(settings_for, workspace, tmp_path):
    other = make_model(tmp_path / "other", "gpt2", make_tokenizer(INST, size=290), reward=True, hidden_size=16)
    settings = settings_for(reward_model=str(other), steps=1, episodes=16, cut_off_score=-3)
    steps = run(settings, workspace(settings), pool := Watched())

    model, tokenizer = stock(other, reward=True), AutoTokenizer.from_pretrained(other)
    expected = []
    for request, sample in pool.seen:
        talk = [request.messages[0].model_dump(), {"role": "assistant", "content": sample.text}]
        score = model(**tokenizer.apply_chat_template(talk, return_tensors="pt")).logits.item()
        expected.append(-3 if sample.flaw else score)
    assert {sample.finish for _, sample in pool.seen} == {"stop", "cut_off"}
    assert steps[1]["reward"] == pytest.approx(fmean(expected), abs=1e-4)


def test_the_trainer_gets_the_sampled_tokens_and_not_their_text_again(settings_for, workspace, monkeypatch):
    trained, step = [], Trainer.accumulate

    def watched_step(self, batches, role, *args):
        trained.extend(list(row.spans[0].targets) for rows in batches for row in rows if role == "policy")
        return step(self, batches, role, *args)

    monkeypatch.setattr(Trainer, "accumulate", watched_step)
    settings = settings_for(steps=1)
    run(settings, workspace(settings), pool := Watched())
    assert sorted(trained) == sorted(sample.token_ids for _, sample in pool.seen)
    assert any(make_tokenizer().encode(sample.text) != sample.token_ids[:-1] for _, sample in pool.seen)


def less_likely(sample):
    return replace(sample, logprobs=[value - 0.5 for value in sample.logprobs])


@pytest.mark.parametrize(
    ("tamper", "overlap", "alarm"),
    [
        (less_likely, False, r"differ by 0\.500 nats"),
        (less_likely, True, r"differ by 0\.500 nats"),
        (lambda sample: replace(sample, version=0), False, "Step 2 needs weights of version 1"),
    ],
)
def test_rollouts_that_are_not_from_the_current_policy_stop_the_run(tamper, overlap, alarm, settings_for, workspace):
    settings = settings_for(overlap=overlap)
    with pytest.raises(CharterError, match=alarm):
        run(settings, workspace(settings), Watched(tamper))


def test_under_lora_the_reference_is_the_policys_frozen_base(settings_for, workspace, trainers, tmp_path):
    settings = settings_for(trainer={"lora": True})
    shared = run(settings, workspace(settings, "shared"))
    assert trainers.each(lambda trainer: set(trainer._held)) == [{"policy", "critic", "reward"}]
    settings = settings_for(trainer={"lora": True}, reference=str(shutil.copytree(settings.model, tmp_path / "copy")))
    assert run(settings, workspace(settings)) == shared and abs(shared[3]["kl"]) > 1e-3


def test_with_overlap_the_next_step_is_drawn_before_this_one_trains_and_is_reweighted(
    settings_for, workspace, monkeypatch
):
    seen, step = [], Trainer.accumulate

    def watched_step(self, batches, role, *args):
        if role == "policy":
            seen.append((len(pool.seen), [row for rows in batches for row in rows]))
        return step(self, batches, role, *args)

    monkeypatch.setattr(Trainer, "accumulate", watched_step)
    monkeypatch.setattr(ppo_module, "whiten", lambda episodes: list(map(np.ones_like, episodes)))
    settings = settings_for(overlap=True, max_importance=1.1, trainer={"batch_size": 8})
    steps = run(settings, workspace(settings), pool := Watched())
    assert [drawn for drawn, _ in seen] == [16, 24, 24]
    assert [sample.version for _, sample in pool.seen[::8]] == [0, 0, 1]
    assert steps[1]["logprob_gap"] < 1e-4 and steps[1]["importance"] == pytest.approx(1, abs=1e-4)
    assert steps[2]["logprob_gap"] > 0.01 and steps[2]["importance_capped"] > 0
    assert [metrics["first_ratio"] for metrics in steps.values()] == pytest.approx([1] * 3, abs=1e-5)
    drawn = {(*sample.prompt_ids, *sample.token_ids[:-1]): sample.logprobs for _, sample in pool.seen[8:16]}
    for row in seen[1][1]:
        assert row.advantages == pytest.approx(np.minimum(np.exp(row.logprobs - drawn[*row.spans[0].tokens]), 1.1))


def test_with_overlap_the_reward_still_rises(brevity, workspace):
    settings = brevity(steps=8, snapshots=0, overlap=True, guard={"stop": False})
    steps = run(settings, workspace(settings))
    assert steps[8]["reward"] > steps[1]["reward"] + 0.25


@pytest.mark.parametrize("overlap", [False, True])
def test_a_run_that_crashes_resumes_with_the_same_rollouts_and_kl_coefficient(overlap, settings_for, workspace):
    settings = settings_for(steps=5, kl_target=0.01, kl_horizon=16, overlap=overlap, trainer={"checkpoint_every": 2})
    whole = run(settings, workspace(settings, "whole"))
    crashing = workspace(settings)
    crashing.journal.crash_at = 4
    with pytest.raises(crashing.journal.Crash):
        run(settings, crashing)
    assert run(settings, workspace(settings)) == {step: whole[step] for step in (3, 4, 5)}
    assert whole[2]["kl_coef"] == pytest.approx(0.05 * 0.9)


def test_a_critic_or_reference_with_another_tokenizer_is_refused(settings_for, workspace, tmp_path):
    other = make_model(tmp_path / "other", tokenizer=make_tokenizer(size=290))
    for role in ("critic", "reference"):
        settings = settings_for(**{role: str(other)})
        with pytest.raises(CharterError, match=f"The {role}, .* same tokenizer"):
            run(settings, workspace(settings))


def test_the_critic_has_its_own_trainer_settings(settings_for, workspace):
    settings = settings_for(steps=1, critic={"trainer": {"lr": 0.02, "lora": True}})
    (metrics,) = run(settings, workspace(settings)).values()
    assert (metrics["lr"], metrics["value_lr"]) == (0.003, 0.02)


def test_greedy_sampling_is_refused(settings_for):
    with pytest.raises(ValidationError, match="temperature"):
        settings_for(temperature=0)


def test_rloo_raises_the_reward_with_no_critic_and_a_guard_that_may_not_stop_it_warns(brevity, workspace):
    settings = brevity(steps=8, snapshots=0, guard={"stop": False, "max_length_factor": 1.5})
    found = results(settings, space := workspace(settings))
    first, last = space.journal.steps[1], space.journal.steps[8]
    assert (
        last["reward"] > first["reward"] + 0.25 and last["length"] < 0.6 * first["length"] and "value_loss" not in last
    )
    assert list(found) == ["warnings"] and "guard.stop is off" in found["warnings"][0]


@pytest.mark.parametrize("changes", [{"n": 1}, {"n": 2, "critic": "c"}])
def test_rloo_needs_several_answers_and_no_critic(changes):
    with pytest.raises(ValidationError, match="advantage=rloo"):
        PpoSettings(model="m", reward_model="r", data="d", advantage="rloo", **changes)


def test_an_exploit_trips_the_guard_and_the_last_good_snapshot_is_kept_with_or_without_a_crash(brevity, workspace):
    settings = brevity(steps=12, snapshots=11, guard={"max_length_factor": 2})
    found = results(settings, whole := workspace(settings, "whole"))
    step, kept = found["collapse"]["step"], found["collapse"]["kept_step"]
    assert 0 < kept == step - 2 and max(whole.journal.steps) == step < 12
    saved = snapshots(whole.folder)
    assert weights(whole.folder / "model") == weights(saved[kept]) != weights(saved[step])
    stock(whole.folder / "model")

    crashing = workspace(settings)
    crashing.journal.crash_at = step
    with pytest.raises(crashing.journal.Crash):
        run(settings, crashing)
    assert results(settings, resumed := workspace(settings)) == found
    assert resumed.journal.resumed_at >= 2 and weights(resumed.folder / "model") == weights(saved[kept])


@pytest.mark.parametrize("trainer", [{}, {"lora": True, "dtype": "bfloat16"}])
def test_a_healthy_run_is_not_stopped_and_snapshots_do_not_disturb_it(trainer, settings_for, workspace):
    spaces = []
    for count in (0, 2):
        settings = settings_for(snapshots=count, guard={"window": 8}, trainer={"lr": 0.001, **trainer})
        spaces.append(workspace(settings, str(count)))
        assert (results(settings, spaces[-1]), len(spaces[-1].journal.steps)) == ({}, 3)
    assert [list(snapshots(space.folder)) for space in spaces] == [[], [1, 2]]
    assert weights(spaces[0].folder / "model") == weights(spaces[1].folder / "model")
