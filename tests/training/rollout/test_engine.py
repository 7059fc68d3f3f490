import random
from functools import partial

import pytest
import torch
from torch.fx.experimental.proxy_tensor import make_fx

from charter.data_prep.settings import Sampling
from charter.training.models.config import FAMILIES
from charter.training.models.loading import ModelSpec, load_model
from charter.training.rollout import decoding
from charter.training.rollout.chat import Completion
from charter.training.rollout.decoding import DecodeBatch
from charter.training.rollout.engine import Engine
from charter.training.rollout.replay import Replay
from charter.training.rollout.rows import DenseRows
from charter.training.rollout.sampler import draw
from charter.training.tree.prefix_tree import Span
from tests.tiny import make_model, stock, stock_logprobs


def engine_for(folder, max_batch=4, cache_bytes=2**22):
    return Engine(load_model(ModelSpec(folder, "vocabulary", "float32")), max_batch, lambda: cache_bytes)


def prompts(count=9):
    """A trunk that all share, two branches, one repeated prompt, and one that is far longer than the rest."""
    rng = random.Random(0)

    def tokens(length):
        return [rng.randrange(4, 300) for _ in range(length)]

    trunk, branches = tokens(9), [tokens(5), tokens(2)]
    made = [trunk + branches[index % 2] + tokens(index) for index in range(count)]
    return [*made, made[3], trunk + tokens(150)]


def complete(engine, given, temperature=1.0, limit=12):
    completions = [Completion(prompt, limit, random.Random(seed)) for seed, prompt in given]
    engine.complete(completions, Sampling(temperature=temperature), lambda tokens: tokens[-1] % 9 == 0)
    return completions


def assert_stock(folder, completions, temperature=1.0):
    model = stock(folder)
    for completion in completions:
        expected = stock_logprobs(model, completion.prompt, completion.tokens, temperature)
        assert completion.logprobs == pytest.approx(expected.tolist(), abs=1e-4)


def count_tokens(engine):
    seen = []
    engine.model.get_input_embeddings().register_forward_hook(lambda _, given, __: seen.append(given[0].numel()))
    return seen


@pytest.fixture(params=[False, True], ids=["paged", "dense"])
def gpu_rows(request, monkeypatch):
    if request.param:
        monkeypatch.setattr(decoding, "PagedRows", DenseRows)
    return request.param


@pytest.fixture
def trunks(monkeypatch):
    """The trunk of each batch that is decoded."""
    seen, start = [], DecodeBatch.__init__
    monkeypatch.setattr(DecodeBatch, "__init__", lambda *given: seen.append(given[2]) or start(*given))
    return seen


@pytest.mark.parametrize("family", FAMILIES)
def test_sampled_and_scored_logprobs_equal_the_stock_models(family, tmp_path):
    engine = engine_for(make_model(tmp_path, family))
    completions = complete(engine, enumerate(prompts()), temperature=0.7)
    assert {completion.stopped for completion in completions} == {True, False}
    assert_stock(tmp_path, completions, temperature=0.7)

    # These go on from what decoding left in the cache.
    answers = [[*completion.tokens, 5, 6, 7] for completion in completions]
    scores = engine.score([Span.answer(c.prompt, answer) for c, answer in zip(completions, answers, strict=True)])
    model = stock(tmp_path)
    for completion, answer, score in zip(completions, answers, scores, strict=True):
        assert score == pytest.approx(stock_logprobs(model, completion.prompt, answer).tolist(), abs=1e-4)


@pytest.mark.parametrize("cache_bytes", [1, 30_000, 60_000])
def test_a_cache_that_overflows_changes_no_sample(llama, cache_bytes):
    roomy = complete(engine_for(llama), enumerate(prompts()))
    cramped = complete(engine_for(llama, cache_bytes=cache_bytes), enumerate(prompts()))
    assert [completion.tokens for completion in cramped] == [completion.tokens for completion in roomy]
    assert_stock(llama, cramped)


@pytest.mark.usefixtures("gpu_rows")
def test_what_the_memory_held_before_changes_no_sample(llama, monkeypatch):
    start = DecodeBatch.__init__
    monkeypatch.setattr(DecodeBatch, "__init__", lambda *given: start(*given[:-1], given[-1].fill_(torch.nan)))
    completions = [Completion(prompt, 70 - len(prompt) % 40, random.Random(0)) for prompt in prompts()]
    engine_for(llama, max_batch=7).complete(completions, Sampling(), lambda tokens: False)
    assert_stock(llama, completions)


@pytest.mark.parametrize("family", FAMILIES)
def test_a_step_that_is_recorded_once_can_be_replayed(family, tmp_path, monkeypatch):
    """A trace stands in for a CUDA graph. It too freezes every shape and Python value, and cannot read a tensor."""
    shapes = []

    def record(self, step, inputs):
        shapes.append(inputs.shape[1])
        return partial(make_fx(step)(inputs), inputs)

    monkeypatch.setattr(decoding, "_records", lambda device: True)
    monkeypatch.setattr(Replay, "_run_and_record", record)
    engine = engine_for(make_model(tmp_path, family), max_batch=64, cache_bytes=2**24)
    completions = complete(engine, [(seed, prompts()[seed % 9]) for seed in range(70)], limit=24)
    assert shapes == [64, 16]
    assert_stock(tmp_path, completions)


def test_a_gpus_rows_share_a_multiple_of_8_tokens_and_hold_the_rest(llama, gpu_rows, trunks):
    assert_stock(llama, complete(engine_for(llama), [(last, [*range(10, 31), last]) for last in (5, 6)]))
    assert [trunk.shape[3] for trunk in trunks] == [16 if gpu_rows else 21]


def test_prompts_with_nothing_in_common_and_of_one_token_are_served(llama):
    assert_stock(llama, complete(engine_for(llama), enumerate([[5], [6, 7], [8, 9, 10]])))


def test_a_sample_depends_on_its_seed_and_not_on_its_batch(llama):
    together = complete(engine_for(llama), enumerate(prompts()))
    alone = [complete(engine_for(llama), [given])[0] for given in enumerate(prompts())]
    assert [completion.tokens for completion in alone] == [completion.tokens for completion in together]
    assert together[3].prompt == together[9].prompt
    assert together[3].tokens != together[9].tokens


def test_a_shared_prefix_is_computed_once_even_across_calls(llama):
    engine = engine_for(llama)
    seen = count_tokens(engine)
    trunk = list(range(10, 110))
    (first, *_) = complete(engine, [(seed, [*trunk, 200 + seed // 2]) for seed in range(6)], limit=1)
    assert sum(seen) == 100 + 3
    (second,) = complete(engine, [(1, first.prompt)], limit=5)
    assert sum(seen) == 103 + len(second.tokens) - 1
    seen.clear()
    engine.score([Span.answer(second.prompt, second.tokens)])
    assert seen == []


def test_a_finished_row_is_refilled_while_the_others_run_on(llama):
    engine = engine_for(llama, max_batch=2)
    completions = [Completion([10 + index, 5], limit, random.Random(0)) for index, limit in enumerate([12, 4, 4, 4])]
    steps = []
    engine.complete(completions, Sampling(), lambda tokens: steps.append(len(completions[0].tokens)))
    assert [len(completion.tokens) for completion in completions] == [12, 4, 4, 4]
    assert steps.count(12) <= 2  # The three short ones were all served during the long one.


def test_temperature_zero_is_greedy(llama):
    (completion,) = complete(engine_for(llama), [(0, [5, 6, 7])], temperature=0)
    logits = stock(llama)(torch.tensor([completion.prompt + completion.tokens])).logits[0, 2:-1]
    assert completion.tokens == logits.argmax(-1).tolist()


@pytest.mark.parametrize(("top_p", "expected"), [(1.0, [0.1, 0, 0.6, 0.3]), (0.8, [0, 0, 2 / 3, 1 / 3])])
def test_draws_follow_the_distribution_and_report_its_logprobs(top_p, expected):
    logprobs = torch.tensor([0.1, 0, 0.6, 0.3]).log().expand(3000, -1)
    tokens, chosen = draw(logprobs, torch.arange(3000) / 3000, top_p)
    assert (tokens.bincount(minlength=4) / 3000).tolist() == pytest.approx(expected, abs=1e-3)
    assert chosen.exp().tolist() == pytest.approx([expected[token] for token in tokens], abs=1e-6)


def test_top_p_reaches_past_the_first_candidates_of_a_flat_distribution():
    tokens, _ = draw(torch.zeros(2000, 1000).log_softmax(-1), torch.arange(2000) / 2000, 0.9)
    assert len(tokens.unique()) == pytest.approx(900, abs=1)


def test_a_long_shared_prompt_is_computed_and_stored_once_however_often_the_cache_fills(llama, trunks):
    engine, rng = engine_for(llama, cache_bytes=2 * 384 * 340), random.Random(0)
    shared, seen, completions = [rng.randrange(4, 300) for _ in range(300)], count_tokens(engine), []
    for shard in range(5):  # By chance, each shard's prompts share one token more.
        asked = [[*shared, 4 + shard, *(rng.randrange(4, 300) for _ in range(9))] for _ in range(8)]
        completions += complete(engine, enumerate(asked), limit=4)
    assert sum(seen) <= 300 + 40 * (10 + 4)
    assert {trunk.untyped_storage().data_ptr() for trunk in trunks} == {engine._cache.states.data_ptr()}
    assert_stock(llama, completions)
