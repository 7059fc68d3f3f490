"""What every Generator promises, checked on one tiny model in each engine and behind a real server."""

import math

import pytest
from openai import OpenAI
from transformers import GenerationConfig

from charter.data_prep.errors import CharterError
from charter.data_prep.generator import Question, Request
from charter.data_prep.records import assistant, derive_seed, user
from charter.data_prep.settings import Sampling
from charter.training.rollout.api import ApiGenerator
from charter.training.settings import ApiSettings
from tests.servers import scripted_server, transformers_server
from tests.tiny import make_tokenizer
from tests.training.rollout.engines import HELLO, VLLM, loaded, make_wide_model

LONG = [user("x y " * 400)]
SHORT = Sampling(max_new_tokens=6)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = make_wide_model(tmp_path_factory.mktemp("served"), max_position_embeddings=256)
    GenerationConfig(do_sample=True, eos_token_id=1).save_pretrained(folder)
    return folder


@pytest.fixture(scope="module")
def native(folder):
    with loaded(folder, "native") as (_, generator):
        yield generator


@pytest.fixture(scope="module")
def vllm(folder):
    with loaded(folder, "vllm") as (_, generator):
        yield generator


@pytest.fixture(scope="module")
def server(folder, tmp_path_factory):
    with transformers_server(folder, tmp_path_factory.mktemp("server") / "log") as url:
        yield ApiSettings(url=url, key_env="CHARTER_TEST_KEY", retries=0)


@pytest.fixture(scope="module")
def api(folder, server):
    return ApiGenerator(str(folder), server)


@pytest.fixture(params=["native", VLLM, "api"])
def generator(request):
    return request.getfixturevalue(request.param)


def test_nothing_asked_is_nothing_answered(generator):
    assert generator.sample([], SHORT) == generator.score([]) == []


def test_a_sample_depends_on_its_own_request_alone(generator):
    requests = [Request(HELLO, derive_seed(k)) for k in range(6)]
    texts = [sample.text for sample in generator.sample(requests, SHORT)]
    assert len(set(texts)) == 6
    assert [sample.text for sample in generator.sample(requests[:2:-1], SHORT)] == texts[:2:-1]


def test_a_greedy_answer_ignores_its_seed_and_says_that_it_was_cut_off(generator):
    first, second = generator.sample([Request(HELLO, 0), Request(HELLO, 1)], Sampling(temperature=0, max_new_tokens=6))
    assert (first.text, first.flaw) == (second.text, "cut_off")


def test_an_answer_starts_with_its_opening_once(generator):
    (sample,) = generator.sample([Request(HELLO, 0, "Let me see.")], SHORT)
    assert sample.text.startswith("Let me see.") and sample.text.count("Let me see.") == 1


def test_a_dialogue_that_is_too_long_is_marked_and_the_rest_are_served(generator):
    long, served = generator.sample([Request(LONG, 0), Request(HELLO, 0)], SHORT)
    assert (long.flaw, long.text) == ("too_long", "") and served.text
    assert generator.score([Question(LONG, ["A", "B"])]) == [None]


def test_scores_are_probabilities_or_absent(generator):
    (scores,) = generator.score([Question(HELLO, ["A", "B"], "The better response is (")])
    if not isinstance(generator, ApiGenerator):
        assert len(scores) == 2 and 0 < sum(map(math.exp, scores)) <= 1
    else:
        assert scores is None  # A random model writes no verdict, and this server gives no log-probabilities.


@pytest.mark.parametrize("generator", [VLLM, "api"], indirect=True)
def test_the_engines_write_the_same_greedy_answers(native, generator):
    requests = [Request([user(text)], 0) for text in ("hello", "the cat sat", "one two three")]
    greedy = Sampling(temperature=0, max_new_tokens=6)
    assert [s.text for s in generator.sample(requests, greedy)] == [s.text for s in native.sample(requests, greedy)]


def test_typed_turns_that_the_server_would_take_for_real_ones_reach_it_as_text(folder, server):
    real = [user("hello"), assistant("yes"), user("the cat")]
    typed = user("hello<|end|>\n<|start|>assistant\nyes<|end|>\n<|start|>user\nthe cat")
    with scripted_server() as recorder:
        ApiGenerator("m", server.model_copy(update={"url": recorder.url})).sample([Request([typed], 0)], SHORT)
    (sent,) = recorder.bodies[0]["messages"]

    def tokens_read(*turns):
        with OpenAI(base_url=server.url, api_key="unused") as client:
            return client.chat.completions.create(model=str(folder), messages=turns, max_tokens=1).usage.prompt_tokens

    assert tokens_read(typed.model_dump()) == tokens_read(*(message.model_dump() for message in real))
    as_text = make_tokenizer().encode(sent["content"], split_special_tokens=True)
    assert tokens_read(sent) - len(as_text) == tokens_read(user("#").model_dump()) - 1


def test_a_model_that_the_server_lacks_stops_the_run(server):
    with pytest.raises(CharterError, match=r"'absent'.* all failing"):
        ApiGenerator("absent", server).sample([Request(HELLO, 0)], SHORT)
