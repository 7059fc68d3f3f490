"""One rank and one engine on a GPU, against the stock model on the CPU. Heads are wide enough for FlexAttention."""

import random

import numpy as np
import pytest
import torch

from charter.data_prep.settings import Sampling
from charter.training.models.config import FAMILIES
from charter.training.models.loading import ModelSpec, load_model
from charter.training.rollout.chat import Completion
from charter.training.rollout.engine import Engine
from charter.training.trainer import Trainer
from tests.plain import OBJECTIVES, make_rows
from tests.tiny import make_model, stock, stock_logprobs
from tests.training.learners import assert_follows_plain_pytorch, learner_for, plain_step
from tests.training.rollout.engines import make_wide_model

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="It needs a GPU, and --gpu.")

WIDE = {"hidden_size": 128, "initializer_range": 0.1}
LAYOUTS = [*((stage, "none") for stage in range(4)), (1, "optimizer"), (2, "optimizer"), (3, "optimizer"), (3, "all")]


@pytest.mark.parametrize("loss", OBJECTIVES)
def test_each_loss_equals_plain_pytorch(trainers, loss, tmp_path):
    assert_follows_plain_pytorch(trainers, tmp_path, loss, [8, 1, 3], WIDE)


@pytest.mark.parametrize("recomputes", [False, True])
@pytest.mark.parametrize(("zero_stage", "offload"), LAYOUTS)
def test_each_layout_equals_plain_pytorch(trainers, zero_stage, offload, recomputes, tmp_path):
    changes = {"zero_stage": zero_stage, "offload": offload, "gradient_checkpointing": recomputes}
    assert_follows_plain_pytorch(trainers, tmp_path, "imitation", [8, 1, 3], WIDE, **changes)


@pytest.mark.parametrize("family", FAMILIES)
def test_each_family_trains_in_bfloat16_as_the_stock_model_does_in_float32(trainers, family, tmp_path):
    folder, rows = make_wide_model(tmp_path, family), make_rows("imitation")
    found = learner_for(trainers, folder, dtype="bfloat16").step(OBJECTIVES["imitation"], rows, 1, 1)
    assert (found["loss"], found["grad_norm"]) == pytest.approx(plain_step(stock(folder), "imitation", rows), rel=0.03)


@pytest.mark.parametrize("lora", [False, True])
@pytest.mark.parametrize(("zero_stage", "offload"), LAYOUTS)
def test_in_bfloat16_a_checkpoint_goes_on_in_any_layout(trainers, zero_stage, offload, lora, tmp_path):
    folder = make_model(tmp_path / "model", **WIDE)
    changes = {"dtype": "bfloat16", "lora": lora, "lr": 0.003, "eps": 1e-4, "betas": (0.9, 0.9)}

    def losses(learner):
        return [learner.step(OBJECTIVES["imitation"], make_rows("imitation", n), 1, 1)["loss"] for n in (5, 4, 5)]

    first = learner_for(trainers, folder, zero_stage=zero_stage, offload=offload, **changes)
    before = losses(first)
    trainers.each(Trainer.save, tmp_path)
    expected = losses(first)
    assert expected[0] < 0.98 * before[0]
    for layout, reshard in (({"zero_stage": zero_stage, "offload": offload}, False), ({"zero_stage": 2}, True)):
        trainers.each(Trainer.unload)
        second = learner_for(trainers, folder, **layout, **changes)
        trainers.each(Trainer.restore, tmp_path, reshard)
        np.testing.assert_allclose(losses(second), expected, rtol=4e-3)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("family", FAMILIES)
def test_recorded_steps_sample_from_the_stock_model_before_and_after_a_sleep(family, dtype, tmp_path):
    folder, rng = make_wide_model(tmp_path, family), random.Random(0)
    engine = Engine(load_model(ModelSpec(folder, "vocabulary", dtype)), 64, lambda: 2**27)
    models = stock(folder), stock(folder, dtype=dtype)
    for shared in (150, 0):
        trunk = rng.choices(range(4, 300), k=shared)
        prompts = [trunk + rng.choices(range(4, 300), k=1 + seed % 30) for seed in range(80)]
        completions = [Completion(prompt, 300, random.Random(seed)) for seed, prompt in enumerate(prompts)]
        engine.complete(completions, Sampling(), lambda tokens: tokens[-1] % 90 == 0)
        engine.sleep()
        assert max(len(own.tokens) for own in completions) > 256  # So a wider step was recorded too.
        found = torch.tensor([logprob for own in completions for logprob in own.logprobs])
        exact, usual = (torch.cat([stock_logprobs(m, c.prompt, c.tokens) for c in completions]) for m in models)
        assert (found - exact).abs().max() < 1e-4 + 2 * (usual - exact).abs().max()
