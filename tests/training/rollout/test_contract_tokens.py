"""What the engines that hold a model promise besides: exact tokens and log-probabilities, and new weights."""

from collections import Counter
from contextlib import nullcontext

import pytest
import torch
from transformers import GenerationConfig

from charter.data_prep.generator import Question, Request
from charter.data_prep.records import user
from charter.data_prep.settings import Sampling
from charter.training.models.config import FAMILIES
from charter.training.models.folder import ModelFolder
from charter.training.models.weights import pack, plain_weights
from charter.training.rollout.worker import POLICY, RolloutWorker
from tests.tiny import make_tokenizer, stock, stock_logprobs
from tests.training.rollout.engines import HELLO, VLLM, loaded, make_wide_model, needs_vllm, settings_for

PREAMBLE = "x y " * 70  # Over two of the largest blocks that vLLM caches.
REQUESTS = [Request([user(PREAMBLE + text)], 2**63 - 1 - k) for k, text in enumerate(["one", "one", "the cat sat"])]
WARM = Sampling(temperature=0.7, max_new_tokens=6)
OPTIONS = ["A", "B", "the cat", "the cat sat", "z q " * 6]
STOP_IDS = [1, *range(10, 30)]
# A user's turn opens with plain text, as a base model's does, and that text is common enough to be drawn by chance.
LETTERED = (
    "{% for m in messages %}{{ 'e' if m.role == 'user' else ':' }}{{ m.content }}{% endfor %}"
    "{% if add_generation_prompt %}:{% endif %}"
)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    tokenizer = make_tokenizer(LETTERED)
    folder = make_wide_model(tmp_path_factory.mktemp("opinionated"), tokenizer=tokenizer, max_position_embeddings=64)
    GenerationConfig(do_sample=True, top_k=1, repetition_penalty=2.0, eos_token_id=STOP_IDS).save_pretrained(folder)
    return folder


@pytest.fixture(scope="module", params=["native", VLLM])
def generator(request, folder):
    with loaded(folder, request.param) as (_, generator):
        yield generator


def assert_samples_are_from(model, samples, temperature=WARM.temperature):
    for sample in samples:
        expected = stock_logprobs(model, sample.prompt_ids, sample.token_ids, temperature)
        assert sample.logprobs == pytest.approx(expected.tolist(), abs=1e-4)


def assert_scores_are_from(model, generator, folder, messages=REQUESTS[0].messages, options=OPTIONS):
    context, tokens = ModelFolder(folder).chat.options(messages, "", options)
    logprobs = [stock_logprobs(model, context, option) for option in tokens]
    expected = [(own * 0.9 ** torch.arange(len(own))).sum().item() for own in logprobs]
    assert generator.score([Question(messages, options, discount=0.9)]) == [pytest.approx(expected, abs=1e-3)]


@torch.no_grad()
def change_and_send(model, worker, version, chosen=lambda name: True):
    """A bucket for each weight, so that those which an engine fuses come apart."""
    torch.manual_seed(version)
    for name, _ in plain_weights(model, lambda _: nullcontext()):
        if chosen(name):
            weight = model.get_parameter(name)
            weight += 0.05 * torch.randn_like(weight)
            worker.load_weights(pack({name: weight.detach().clone()}), version)


def is_adapted(name):
    """Like LoRA on the queries and one feed-forward matrix."""
    return name.endswith(tuple(f"{layer}.weight" for layer in ("q_proj", "up_proj", "c_attn", "query_key_value")))


@pytest.mark.parametrize(
    ("engine", "family", "tied", "ranks"),
    [
        pytest.param(engine, family, tied, ranks, marks=[needs_vllm] * (engine == "vllm"))
        for engine, ranks in [("native", 1), ("vllm", 1), ("vllm", 2)]
        for family, tied in [*((family, False) for family in FAMILIES), ("llama", True), ("gpt2", True)]
    ],
)
def test_logprobs_equal_the_stock_models_before_and_after_updates(engine, family, tied, ranks, tmp_path):
    if 0 < torch.cuda.device_count() < ranks:
        pytest.skip(f"{ranks} ranks need a GPU each")
    model = stock(make_wide_model(tmp_path, family, tie_word_embeddings=tied))
    with loaded(tmp_path, engine, shared=True, tensor_parallel=ranks) as (worker, generator):
        assert_samples_are_from(model, generator.sample(REQUESTS, WARM))
        assert_scores_are_from(model, generator, tmp_path)

        change_and_send(model, worker, 1)  # Awake, with the prompts in its cache.
        assert_scores_are_from(model, generator, tmp_path)
        assert_samples_are_from(model, worker.roll_out(REQUESTS, WARM))

        change_and_send(model, worker, 2, is_adapted)  # Asleep, and the other weights are not sent again.
        for _ in range(2):
            samples = worker.roll_out(REQUESTS, WARM)
            assert_samples_are_from(model, samples)
            assert {sample.version for sample in samples} == {2}


def test_a_models_own_sampling_settings_are_ignored(generator, folder):
    samples = generator.sample([Request(HELLO, seed) for seed in range(3000)], Sampling(max_new_tokens=1))
    expected = stock(folder)(torch.tensor([samples[0].prompt_ids])).logits[0, -1].softmax(-1)
    drawn = Counter(sample.token_ids[0] for sample in samples)
    assert max(abs(drawn[token] / 3000 - p) for token, p in enumerate(expected.tolist())) < 0.015
    assert len(drawn) > 100


def test_top_p_draws_from_the_nucleus_and_reports_its_logprobs(generator, folder):
    samples = generator.sample([Request(HELLO, seed) for seed in range(40)], Sampling(top_p=0.3, max_new_tokens=1))
    likeliest, tokens = stock(folder)(torch.tensor([samples[0].prompt_ids])).logits[0, -1].softmax(-1).sort(0, True)
    kept = likeliest[likeliest.cumsum(0) - likeliest < 0.3]
    nucleus = dict(zip(tokens.tolist(), (kept / kept.sum()).log().tolist(), strict=False))
    assert [s.logprobs[0] for s in samples] == pytest.approx([nucleus[s.token_ids[0]] for s in samples], abs=1e-4)


def test_greedy_logprobs_are_the_models_own(generator, folder):
    samples = generator.sample([Request(HELLO, 0)], Sampling(temperature=0, max_new_tokens=4))
    assert_samples_are_from(stock(folder), samples, temperature=1)


def test_an_answer_ends_at_its_first_stop_token_or_stop_text_or_else_at_the_limit(generator, folder):
    samples = generator.sample([Request(HELLO, seed) for seed in range(60)], Sampling(max_new_tokens=8))
    chat, endings = ModelFolder(folder).chat, set()
    for sample in samples:
        *before, last = sample.token_ids
        assert not set(before) & set(STOP_IDS) and "e" not in chat.decode(before) + sample.text
        ending = "token" if last in STOP_IDS else "text" if "e" in chat.decode([last]) else "limit"
        assert (sample.finish, len(before)) == ("cut_off", 7) if ending == "limit" else sample.finish == "stop"
        endings.add(ending)
    assert endings == {"token", "text", "limit"}
    assert_samples_are_from(stock(folder), samples, temperature=1)


def test_the_last_place_in_the_context_is_sampled_and_scored(generator, folder):
    chat = ModelFolder(folder).chat
    filled = {len(chat.prompt(messages)): messages for messages in ([user("#" * count)] for count in range(1, 70))}
    last, over = generator.sample([Request(filled[63], 0), Request(filled[64], 0)], Sampling())
    assert (len(last.token_ids), over.finish) == (1, "too_long")
    assert_scores_are_from(stock(folder), generator, folder, filled[52], ["#" * 12])
    assert generator.score([Question(filled[53], ["#" * 12])]) == [None]


def test_a_question_may_have_very_many_options(generator, folder):
    options = [first + second for first in "#$%&*+<=>@^|~" for second in "#$%&*+<=>@^|~"]
    assert_scores_are_from(stock(folder), generator, folder, HELLO, options)


@pytest.mark.parametrize("engine", ["native", VLLM])
def test_one_worker_holds_several_models_and_then_another(engine, tmp_path):
    first, second = (make_wide_model(tmp_path / str(seed), seed=seed) for seed in range(2))
    worker = RolloutWorker()
    try:
        for models in ({POLICY: first, "judge": second}, {POLICY: second}):
            worker.load(models, settings_for(engine))
            for name, generator in worker.run(dict).items():
                assert_samples_are_from(stock(models[name]), generator.sample(REQUESTS, WARM))
            assert worker.run(set) == set(models)
    finally:
        worker.unload()
