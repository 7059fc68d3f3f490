"""Validation, early stopping, the best checkpoint, schedules and LAMB, through `sft`."""

import random
from collections import deque

import pytest
import torch
from jinja2 import TemplateError
from pydantic import ValidationError

from charter.data_prep.records import Record, assistant, derive_seed, digest, user
from charter.training.models.loading import ModelSpec
from charter.training.objectives import imitation_loss
from charter.training.roles import Learner, learning_rate
from charter.training.settings import SftSettings, TrainerSettings
from charter.training.stages.fitting import encode_and_split, hold_out
from charter.training.stages.loop import batches
from charter.training.stages.sft import demonstration, sft
from charter.training.trainer import Trainer
from tests.plain import make_rows, plain_loss
from tests.tiny import CORPUS, stock
from tests.training.growth import bytes_a_row

# Nothing links a question to its answer, so the held-out loss falls at first and then rises.
WORDS = sorted(set(" ".join(CORPUS).split()))
CHATS = [
    Record(id=w, messages=[user(f"question {w}"), assistant(f"{w[::-1]} {v}")])
    for w, v in zip(WORDS, WORDS[7:], strict=False)
]


def settings_for(model, trainer=(), **changes):
    trainer = {"dtype": "float32", "lr": 0.02, "batch_size": 32, "epochs": 30, "schedule": "constant", **dict(trainer)}
    return SftSettings(model=str(model), data="d", trainer=trainer, **{"held_out": 0.25} | changes)


def validations(space, name="loss"):
    return {step: metrics[f"validation_{name}"] for step, metrics in space.journal.steps.items()}


@pytest.mark.parametrize(
    ("prompts", "share", "count"),
    [(0, 0.5, 0), (1, 0.9, 0), (3, 0.9, 2), (40, 0, 0), (40, 0.25, 10), (5000, 0.5, 2000)],
)
def test_the_prompts_with_the_lowest_digests_are_held_out_with_all_their_rows(prompts, share, count):
    keys = [f"question {index}" for index in range(prompts)]
    lowest, rows = set(sorted(keys, key=lambda key: digest(7, key))[:count]), keys + keys[::3]
    assert hold_out(rows, settings_for("m", held_out=share, seed=7)).tolist() == [key in lowest for key in rows]


def test_a_row_that_is_dropped_moves_no_other_to_another_side():
    def encode(record):
        if record.id == WORDS[0]:
            raise TemplateError
        return "too_long" if record.id == WORDS[1] else record

    whole = encode_and_split(CHATS, lambda record: record, settings_for("m"))[:2]
    fewer = encode_and_split(CHATS, encode, settings_for("m"))[:2]
    assert list(fewer) == [[record for record in side if record.id not in WORDS[:2]] for side in whole]


@pytest.mark.parametrize("rows", [1, 5, 300])
def test_each_epoch_has_the_order_that_stored_checkpoints_resume_in(rows):
    expected = [random.Random(derive_seed(7, epoch)).sample(range(rows), rows) for epoch in range(2)]
    assert list(batches(range(rows), rows, 2, seed=7)) == expected


def test_holding_out_and_shuffling_keep_only_a_few_bytes_of_each_row():
    settings = settings_for("m")
    assert bytes_a_row(lambda rows: hold_out((f"question {index}" for index in range(rows)), settings)) < 32
    assert bytes_a_row(lambda rows: deque(batches(range(rows), 8, 1, seed=0), maxlen=0)) < 16


@pytest.mark.parametrize("zero_stage", [0, 3])
@pytest.mark.parametrize("keep", ["loss", "accuracy"])
def test_training_stops_when_patience_runs_out_and_exports_its_best_step(keep, zero_stage, llama, workspace, trainers):
    settings = settings_for(llama, {"zero_stage": zero_stage}, keep=keep, patience=3)
    outcome = sft(CHATS, settings, space := workspace(settings))
    seen, best = validations(space, keep), outcome.results["kept_step"]
    assert seen[best] == (min if keep == "loss" else max)(seen.values())
    assert 1 < best == outcome.counts["steps"] - 3 < 27

    chat = space.models[settings.model].chat
    _, held_out, _ = encode_and_split(CHATS, lambda record: demonstration(record, chat, 99, True), settings)
    exported = plain_loss("imitation", stock(space.folder / "model"), held_out).item()
    assert exported == pytest.approx(validations(space)[best], rel=1e-4) == outcome.results["validation_loss"]


def test_a_plateau_lowers_the_rate_and_all_of_it_survives_a_crash(llama, workspace):
    settings = settings_for(
        llama, {"schedule": "plateau", "lr_decay": 0.5, "checkpoint_every": 2}, keep="loss", patience=5
    )
    outcome = sft(CHATS, settings, whole := workspace(settings, "whole"))
    best = outcome.results["kept_step"]
    rates = [metrics["lr"] for metrics in whole.journal.steps.values()]
    assert (rates[0], [rate / rates[best - 1] for rate in rates[best:]]) == (0.02, [1, 1, 0.5, 0.5, 0.25])

    (crashing := workspace(settings)).journal.crash_at = best + 5
    with pytest.raises(crashing.journal.Crash):
        sft(CHATS, settings, crashing)
    assert sft(CHATS, settings, resumed := workspace(settings)) == outcome
    assert resumed.journal.resumed_at > best
    assert len({(space.folder / "model/model.safetensors").read_bytes() for space in (whole, resumed)}) == 1


def test_with_nothing_held_out_validation_is_on_training_rows_at_the_set_steps(llama, workspace):
    settings = settings_for(llama, {"epochs": 5, "batch_size": 99}, held_out=0, validate_every=2)
    sft(CHATS, settings, space := workspace(settings))
    assert [step for step, metrics in space.journal.steps.items() if "validation_loss" in metrics] == [2, 4, 5]
    assert space.journal.steps[2]["validation_loss"] == pytest.approx(space.journal.steps[3]["loss"], rel=1e-5)


def test_an_exponential_schedule_falls_by_lr_decay_over_the_run():
    settings = TrainerSettings(lr=1, schedule="exponential", lr_decay=1 / 16)
    assert [learning_rate(settings, step, 4) for step in (1, 2, 3, 4)] == pytest.approx([1, 1 / 2, 1 / 4, 1 / 8])


def test_lamb_follows_its_formula_through_a_checkpoint(trainers, llama, tmp_path):
    settings = TrainerSettings(
        optimizer="lamb", lr=0.01, weight_decay=0.5, schedule="constant", eps=1e-6, max_grad_norm=99
    )
    plain, rows = stock(llama), make_rows("imitation")
    moments = {parameter: [0, 0] for parameter in plain.parameters()}
    for step in (1, 2, 3):
        learner = Learner(trainers, "model", ModelSpec(llama, "vocabulary", "float32"), settings)
        if step > 1:
            trainers.each(Trainer.restore, tmp_path / str(step - 1), reshard=step == 3)
        learner.step(imitation_loss, rows, step, 3)
        trainers.each(Trainer.save, tmp_path / str(step))
        plain.zero_grad()
        plain_loss("imitation", plain, rows).backward()
        for weight, (mean, square) in moments.items():
            mean, square = moments[weight] = 0.9 * mean + 0.1 * weight.grad, 0.999 * square + 0.001 * weight.grad**2
            direction = mean / (square.sqrt() + 1e-6) + 0.5 * (weight.ndim > 1) * weight.data
            weight.data -= 0.01 * weight.data.norm() / direction.norm() * direction
    learner.export(tmp_path / "end")
    torch.testing.assert_close(stock(tmp_path / "end").state_dict(), plain.state_dict(), rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("sharding", [{"zero_stage": 1}, {"zero_stage": 3}, {"offload": "optimizer"}])
def test_lamb_is_refused_under_sharding(sharding):
    with pytest.raises(ValidationError, match="LAMB needs"):
        TrainerSettings(optimizer="lamb", **sharding)
