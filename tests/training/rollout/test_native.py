import math

import pytest
import torch
from transformers import GenerationConfig

from charter.data_prep.errors import CharterError
from charter.data_prep.generator import Question, Request
from charter.data_prep.records import user
from charter.data_prep.settings import Sampling
from charter.training.models.folder import ModelFolder
from charter.training.models.weights import pack
from charter.training.rollout import engine
from tests.tiny import INST, make_model, make_tokenizer, stock, stock_logprobs
from tests.training.rollout.engines import HELLO, generator_for


@pytest.fixture
def dictate(monkeypatch):
    """Make the sampler draw the given tokens."""

    def use(tokens):
        script = iter(tokens)
        monkeypatch.setattr(engine, "draw", lambda *_: (torch.tensor([next(script)]), torch.zeros(1)))

    return use


def test_every_configured_stop_token_finishes_an_answer(tmp_path, dictate):
    make_model(tmp_path)
    GenerationConfig(eos_token_id=[77]).save_pretrained(tmp_path)
    generator, yes = generator_for(tmp_path), make_tokenizer().encode(" yes")
    for stop in (77, 1):
        dictate([*yes, stop])
        (sample,) = generator.sample([Request(HELLO, 0)], Sampling())
        assert (sample.text, sample.finish, sample.token_ids) == ("yes", "stop", [*yes, stop])


def test_a_base_model_stops_when_it_starts_the_users_turn(tmp_path, dictate):
    tokenizer = make_tokenizer(template=None)
    dictate(tokenizer.encode(" yes\n\nHuman: and more"))
    (sample,) = generator_for(make_model(tmp_path, tokenizer=tokenizer)).sample([Request(HELLO, 0)], Sampling())
    assert (sample.text, sample.finish) == ("yes", "stop")


@pytest.mark.parametrize("sentencepiece", [False, True])
def test_an_opening_joins_what_follows_and_alone_is_no_answer(sentencepiece, tmp_path, dictate):
    tokenizer = make_tokenizer(sentencepiece=sentencepiece)
    generator = generator_for(make_model(tmp_path, tokenizer=tokenizer))
    dictate([*tokenizer.encode("the cat")[len(tokenizer.encode("the")) :], 1, 1])
    (joined,) = generator.sample([Request(HELLO, 0, "the")], Sampling())
    (bare,) = generator.sample([Request(HELLO, 0, "the")], Sampling())
    assert (joined.text, bare.flaw) == ("the cat", "empty")


def test_unreadable_requests_are_marked_and_the_rest_are_served(tmp_path):
    generator = generator_for(make_model(tmp_path, tokenizer=make_tokenizer(INST), max_position_embeddings=40))
    dialogues = [[user("x y " * 40)], HELLO, HELLO * 2]
    long, served, refused = generator.sample([Request(messages, 0) for messages in dialogues], Sampling())
    assert (long.finish, refused.finish) == ("too_long", "template_refused")
    assert 0 < len(served.token_ids) <= 40 - len(served.prompt_ids)
    scores = generator.score([Question(messages, ["yes"]) for messages in dialogues])
    assert [score is None for score in scores] == [True, False, True]


@pytest.mark.parametrize("sentencepiece", [False, True])
def test_options_are_scored_as_the_model_would_write_them(sentencepiece, tmp_path):
    tokenizer = make_tokenizer(sentencepiece=sentencepiece)
    make_model(tmp_path, tokenizer=tokenizer)
    ((first, second),) = generator_for(tmp_path).score([Question(HELLO, ["A", "B"], "The better response is (")])
    prompt = "<|start|>user\nhello<|end|>\n<|start|>assistant\nThe better response is ("
    wholes = [tokenizer.encode(prompt + letter) for letter in "AB"]
    a, b = (stock_logprobs(stock(tmp_path), whole[:1], whole[1:]).sum().item() for whole in wholes)
    assert first - second == pytest.approx(a - b, abs=1e-3)
    assert 0 < math.exp(first) + math.exp(second) <= 1


@pytest.mark.parametrize(
    ("family", "changes", "cause"),
    [
        ("gemma2", {}, "'gemma2' model"),
        ("llama", {"rope_parameters": {"rope_type": "dynamic", "factor": 2.0, "rope_theta": 1e4}}, "'dynamic' rotary"),
    ],
)
def test_an_architecture_that_would_be_inexact_is_refused(family, changes, cause, tmp_path):
    with pytest.raises(CharterError, match=cause):
        ModelFolder(make_model(tmp_path, family, **changes))


@pytest.mark.parametrize("tied", [True, False])
def test_in_bfloat16_it_follows_the_stock_model_before_and_after_new_weights(tied, tmp_path):
    """On a CPU that computes in bfloat16, the weights are held in another layout."""
    first, second = (make_model(tmp_path / str(seed), seed=seed, tie_word_embeddings=tied) for seed in (0, 1))
    generator = generator_for(first, dtype="bfloat16")
    for folder in (first, second):
        if folder is second:
            generator.load_weights(pack(dict(stock(second).bfloat16().requires_grad_(False).named_parameters())), 1)
        (sample,) = generator.sample([Request(HELLO, 0)], Sampling(max_new_tokens=40))
        expected = stock_logprobs(stock(folder), sample.prompt_ids, sample.token_ids)
        assert (torch.tensor(sample.logprobs) - expected).abs().mean() < 0.05
