"""Real Ray actors and real DeepSpeed, against one process of plain PyTorch."""

import ctypes
import gc
import json
import sys
import threading
from unittest import mock

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

from charter.data_prep.generator import Request
from charter.data_prep.records import user
from charter.data_prep.settings import Sampling
from charter.launch.cluster.layout import Layout, Seat
from charter.launch.runtime.groups import Runtime
from charter.training import defaults
from charter.training.models.config import FAMILIES
from charter.training.models.loading import ModelSpec
from charter.training.roles import Learner, Role
from charter.training.rollout.worker import POLICY, RolloutWorker
from charter.training.settings import RolloutSettings, TrainerSettings
from charter.training.trainer import Trainer
from charter.training.tree.prefix_tree import Span
from tests.plain import OBJECTIVES, make_rows
from tests.tiny import make_model, stock, stock_logprobs
from tests.training.learners import assert_follows_plain_pytorch, learner_for, plain_step

ASKED = [5, 6, 7, 8, 9, 10, 11, 12], [9, 4, 9]
TWO_AND_TWO = Layout(trainers=(Seat(0, ()),) * 2, rollout=(Seat(0, ()),) * 2)


@pytest.fixture(scope="module")
def runtime(tmp_path_factory):
    runtime = Runtime(tmp_path_factory.mktemp("run"), restarts=0)
    runtime.groups(TWO_AND_TWO)
    yield runtime
    runtime.close()


@pytest.fixture
def ranks(runtime):
    group, _ = runtime.groups(TWO_AND_TWO)
    yield group
    group.each(Trainer.unload)


@pytest.mark.parametrize("loss", OBJECTIVES)
@pytest.mark.parametrize("zero_stage", range(4))
def test_two_ranks_with_uneven_work_equal_one_process(ranks, zero_stage, loss, tmp_path):
    assert_follows_plain_pytorch(ranks, tmp_path, loss, [8, 1, 3, 7], zero_stage=zero_stage)


@pytest.mark.parametrize("loss", OBJECTIVES)
@pytest.mark.parametrize("micro_batch_tokens", [1, 10_000])
def test_the_size_of_a_micro_batch_changes_nothing(trainers, micro_batch_tokens, loss, tmp_path):
    assert_follows_plain_pytorch(trainers, tmp_path, loss, [8, 8], micro_batch_tokens=micro_batch_tokens)


@pytest.mark.parametrize(("zero_stage", "offload"), [(1, "optimizer"), (2, "optimizer"), (3, "optimizer"), (3, "all")])
def test_offload_and_gradient_checkpointing_change_nothing(ranks, zero_stage, offload, tmp_path):
    changes = {"zero_stage": zero_stage, "offload": offload, "gradient_checkpointing": True}
    assert_follows_plain_pytorch(ranks, tmp_path, "imitation", [8, 1, 3], **changes)


def test_ranks_that_project_different_numbers_of_vocabulary_chunks_agree(ranks, tmp_path):
    def chunk_by(_, logits):
        before, defaults.LOGITS_PER_CHUNK = defaults.LOGITS_PER_CHUNK, logits
        return before

    before, _ = ranks.each(chunk_by, 360 * 16)
    try:
        assert_follows_plain_pytorch(ranks, tmp_path, "policy", [8, 3], zero_stage=3)
    finally:
        ranks.each(chunk_by, before)


@pytest.mark.parametrize("zero_stage", range(4))
def test_bfloat16_training_keeps_updates_that_are_too_small_for_bfloat16(ranks, zero_stage, llama, tmp_path):
    """A step of 1e-3 cannot move a bfloat16 weight of 1. Only float32 master weights let twelve of them add up."""
    changes = {"dtype": "bfloat16", "zero_stage": zero_stage, "lr": 1e-3, "eps": 1e-8, "micro_batch_tokens": 100}
    learner, rows = learner_for(ranks, llama, **changes), make_rows("imitation")
    first = learner.step(OBJECTIVES["imitation"], rows, 1, 1)
    assert (first["loss"], first["grad_norm"]) == pytest.approx(plain_step(stock(llama), "imitation", rows), rel=0.03)
    for _ in range(11):
        learner.step(OBJECTIVES["imitation"], rows, 1, 1)
    learner.export(tmp_path)
    assert (load_file(tmp_path / "model.safetensors")["model.norm.weight"] != 1).float().mean() > 0.5


@pytest.mark.parametrize("zero_stage", [None, 2, 3])
def test_bfloat16_gradients_add_up_in_float32(trainers, zero_stage, llama):
    """A bfloat16 sum stops growing after 256 equal terms."""
    learner = learner_for(trainers, llama, dtype="bfloat16", zero_stage=zero_stage, micro_batch_tokens=1, lr=1e-9)
    row = make_rows("imitation")[2]
    one, many = (learner.step(OBJECTIVES["imitation"], [row] * count, 1, 1)["grad_norm"] for count in (1, 512))
    assert many == pytest.approx(one, rel=0.01)


@pytest.mark.parametrize("count", [0, 1, 3, 7])
def test_reading_any_number_of_rows_on_two_ranks_equals_the_stock_model(ranks, count, llama):
    given = [([5, 6, 7 + index], [9] * (1 + 9 * index)) for index in range(count)]
    readings = learner_for(ranks, llama, zero_stage=3).read([Span.answer(*pair) for pair in given], 0.5)
    for pair, reading in zip(given, readings, strict=True):
        assert reading == pytest.approx(stock_logprobs(stock(llama), *pair, 0.5).tolist(), abs=1e-4)


@pytest.mark.parametrize(
    ("family", "tied", "lora"),
    [("llama", True, False), ("llama", False, False), ("qwen2", True, True), ("gpt2", True, True)],
)
def test_the_export_and_every_rollout_worker_equal_the_trained_model(runtime, ranks, family, tied, lora, tmp_path):
    start = make_model(tmp_path / "start", family, tie_word_embeddings=tied)
    pool, asked, sampling = runtime.groups(TWO_AND_TWO)[1], [Request([user("hello")], 0)], Sampling(max_new_tokens=8)
    pool.each(RolloutWorker.load, {POLICY: start}, RolloutSettings(dtype="float32", cache_gb=0.01))
    # This leaves the prompt in each worker's cache.
    ((before,), _) = pool.each(RolloutWorker.run, lambda generators: generators[POLICY].sample(asked, sampling))

    learner = learner_for(ranks, start, zero_stage=3, lora=lora, lr=0.03, eps=1e-8)
    for _ in range(2):
        learner.step(OBJECTIVES["imitation"], make_rows("imitation"), 1, 1)
    learner.send_weights(pool, version=2)
    learner.export(tmp_path / "end")

    exported = stock(tmp_path / "end")
    assert (exported.lm_head.weight is exported.get_input_embeddings().weight) == tied
    assert json.loads((tmp_path / "end/generation_config.json").read_text())["eos_token_id"] == [1]
    for (sample,) in pool.each(RolloutWorker.roll_out, asked, sampling):
        (trained,) = learner.read([Span.answer(sample.prompt_ids, sample.token_ids)])
        assert (sample.version, sample.logprobs) == (2, pytest.approx(trained, abs=1e-4))
        assert stock_logprobs(exported, sample.prompt_ids, sample.token_ids).tolist() == pytest.approx(
            trained, abs=1e-4
        )
        assert sample.logprobs != pytest.approx(before.logprobs, abs=0.01)


@pytest.mark.parametrize("lora", [False, True])
def test_a_new_reward_head_is_drawn_trained_and_exported_under_zero_3(ranks, lora, llama, tmp_path):
    settings = TrainerSettings(zero_stage=3, dtype="float32", lora=lora, lr=0.01)
    learner = Learner(ranks, "reward", ModelSpec(llama, "score", "float32", new_head_scale=1), settings)
    learner.export(tmp_path / "drawn")
    learner.step(OBJECTIVES["preference"], make_rows("preference"), 1, 1)
    learner.export(tmp_path / "trained")
    drawn, trained = stock(tmp_path / "drawn", reward=True), stock(tmp_path / "trained", reward=True)
    assert drawn.score.weight.std().item() == pytest.approx(33**-0.5, rel=0.3)
    assert not torch.equal(drawn.score.weight, trained.score.weight)
    (score,) = learner.read([Span.whole([5, 6, 7])])
    assert trained(torch.tensor([[5, 6, 7]])).logits.item() == pytest.approx(score.item(), abs=1e-4)


@pytest.mark.parametrize(("dtype", "lora"), [("float32", False), ("float32", True), ("bfloat16", False)])
@pytest.mark.parametrize("zero_stage", range(4))
def test_a_restored_checkpoint_goes_on_exactly(ranks, zero_stage, dtype, lora, llama, tmp_path):
    changes = {"zero_stage": zero_stage, "dtype": dtype, "lora": lora, "lr": 0.01, "eps": 1e-8, "betas": (0.9, 0.99)}

    def losses(learner):
        steps = [(make_rows("imitation", 2 + step), step) for step in (1, 2, 3)]
        return [learner.step(OBJECTIVES["imitation"], rows, step, 3)["loss"] for rows, step in steps]

    first = learner_for(ranks, llama, **changes, schedule="linear")
    losses(first)
    ranks.each(Trainer.save, tmp_path)
    expected = losses(first)
    ranks.each(Trainer.unload)
    second = learner_for(ranks, llama, **changes, schedule="linear")
    ranks.each(Trainer.restore, tmp_path)
    np.testing.assert_allclose(losses(second), expected, rtol=1e-6)


@pytest.mark.parametrize(
    ("before", "after", "dtype", "lora"),
    [
        ((2, 3), (1, 0), "float32", False),
        ((1, 0), (2, 3), "float32", False),
        ((2, 2), (1, 3), "float32", True),
        ((1, 0), (2, 2), "float32", True),
        ((1, 3), (2, 1), "float32", True),
        ((2, 3), (1, 1), "bfloat16", False),
        ((1, 1), (2, 0), "bfloat16", False),
        ((2, 0), (1, 2), "bfloat16", False),
    ],
)
def test_a_checkpoint_goes_on_under_other_ranks_and_another_zero_stage(
    ranks, trainers, before, after, dtype, lora, tmp_path
):
    """No width divides by two, so every kind of shard is padded."""
    shape = {"hidden_size": 27, "num_attention_heads": 1, "num_key_value_heads": 1, "head_dim": 8}
    model = make_model(tmp_path / "model", intermediate_size=13, **shape)
    changes = {"dtype": dtype, "lora": lora and {"rank": 3}, "lr": 0.02, "eps": 1e-4, "betas": (0.9, 0.9)}
    groups = {1: trainers, 2: ranks}

    def losses(learner):
        return [learner.step(OBJECTIVES["imitation"], make_rows("imitation", n), 1, 1)["loss"] for n in (5, 4, 3, 5)]

    losses(first := learner_for(groups[before[0]], model, zero_stage=before[1], weight_decay=0.1, **changes))
    first.group.each(Trainer.save, tmp_path)
    second = learner_for(groups[after[0]], model, zero_stage=after[1], weight_decay=0.1, **changes)
    second.group.each(Trainer.restore, tmp_path, reshard=True)
    np.testing.assert_allclose(losses(second), losses(first), rtol=1e-5 if dtype == "float32" else 4e-3)


def held_elements(trainer, role):
    """What a rank holds of a model, whole or as its shard."""
    return sum(p.numel() + getattr(p, "ds_tensor", p[:0]).numel() for p in trainer._held[role].network.parameters())


@pytest.mark.parametrize("family", FAMILIES)
def test_at_stage_3_a_frozen_model_is_sharded_and_equals_the_stock_model(ranks, family, tmp_path):
    folder, settings = (
        make_model(tmp_path, family, tie_word_embeddings=family != "gpt_neox"),
        TrainerSettings(zero_stage=3),
    )
    (reading,) = Role(ranks, "frozen", ModelSpec(folder, "vocabulary", "float32"), settings).read([Span.answer(*ASKED)])
    assert reading == pytest.approx(stock_logprobs(stock(folder), *ASKED).tolist(), abs=1e-4)
    assert ranks.each(held_elements, "frozen") == pytest.approx([stock(folder).num_parameters() / 2] * 2, rel=0.01)


@pytest.mark.skipif(sys.platform != "linux", reason="It asks glibc how much memory is allocated.")
def test_at_stage_3_no_rank_ever_holds_a_whole_model_and_the_export_comes_in_files(ranks, tmp_path):
    def watch(trainer, folder):
        """The most that the process has newly allocated, while a model is loaded, sent and exported."""
        libc, seen, done = ctypes.CDLL(None), [], threading.Event()
        libc.mallinfo2.restype = type("Info", (ctypes.Structure,), {"_fields_": [("counts", ctypes.c_size_t * 10)]})

        def allocated():
            counts = libc.mallinfo2().counts
            return counts[4] + counts[7]  # In mapped blocks, and on the heap.

        def sample():
            while not done.wait(0.001):
                seen.append(allocated())

        gc.collect()
        before = allocated()
        threading.Thread(target=sample, daemon=True).start()
        with mock.patch.multiple(defaults, TRANSFER_BUCKET_BYTES=2**18, EXPORT_FILE_BYTES=2**21):
            trainer.load("model", ModelSpec(folder / "start", "vocabulary", "float32"), settings, False)
            trainer._held["model"].network.requires_grad_(True)
            trainer.start_transfer("model")
            while trainer.gather_bucket():
                trainer.bucket()
            trainer.export("model", folder / "end")
        done.set()
        return max(seen) - before

    # Stored in another dtype, so that the files cannot simply be mapped into memory.
    start = stock(
        make_model(
            tmp_path / "start",
            "gpt_neox",
            hidden_size=384,
            intermediate_size=384,
            num_hidden_layers=16,
            tie_word_embeddings=False,
        )
    )
    start.half().save_pretrained(tmp_path / "start")
    settings, size = TrainerSettings(zero_stage=3), 4 * start.num_parameters()
    shares = [peak / size for peak in ranks.each(watch, tmp_path)]
    assert 0.45 < min(shares) <= max(shares) < 0.8
    stored = json.loads((tmp_path / "end/model.safetensors.index.json").read_text())["weight_map"]
    assert len(set(stored.values())) > 8 and set(stored) == set(load_file(tmp_path / "start/model.safetensors"))
    torch.testing.assert_close(stock(tmp_path / "end").state_dict(), start.float().state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize("zero_stage", [2, 3])
def test_under_lora_the_policy_without_its_update_is_the_starting_model(ranks, zero_stage, llama):
    learner, expected = learner_for(ranks, llama, zero_stage=zero_stage, lora=True, lr=0.03, eps=1e-8), stock(llama)
    for _ in range(2):
        learner.step(OBJECTIVES["imitation"], make_rows("imitation"), 1, 1)
        base, trained = (learner.read([Span.answer(*ASKED)], base=base)[0] for base in (True, False))
        assert base == pytest.approx(stock_logprobs(expected, *ASKED).tolist(), abs=1e-4)
        assert trained != pytest.approx(base, abs=0.01)


@pytest.mark.parametrize("kind", [Role, Learner])
def test_sharding_in_bfloat16_leaves_the_rotary_frequencies_exact(ranks, kind, llama):
    kind(ranks, "model", ModelSpec(llama, "vocabulary", "bfloat16"), TrainerSettings(zero_stage=3))
    for held in ranks.each(lambda trainer: trainer._held["model"].network.model.model.rotary_emb.inv_freq.tolist()):
        assert held == stock(llama).model.rotary_emb.inv_freq.tolist()
