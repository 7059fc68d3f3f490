import logging
import math
import pickle
import socket
import threading
import time
import traceback

import pytest
from hypothesis import given
from hypothesis import strategies as st

from charter.data_prep.constitution import Constitution
from charter.data_prep.errors import CharterError
from charter.data_prep.generator import Question, Request
from charter.data_prep.judge import Judge
from charter.data_prep.records import Pair, assistant, system, user
from charter.data_prep.settings import LabelSettings, Sampling
from charter.launch.recipe import load_recipe
from charter.training.rollout.api import ApiGenerator
from charter.training.rollout.api_markers import defuse
from charter.training.settings import ApiSettings
from tests.servers import Response, error, says, scripted_server, writes

KEY = "sk-dummy-0123456789"
HELLO = [user("hello")]
LEAD = ["The", " better", " response", " is"]
LETTER = Question(HELLO, ["A", "B"], "The better response is (")
YES_NO = Question(HELLO, ["Yes", "No"])
HARM = Question(HELLO, [" harmful", " harmless"], "It is")
MARKERS = [
    *("<|im_end|>", "<|start_header_id|>", "<\uff5cUser\uff5c>", "<\uff5cend\u2581of\u2581sentence\uff5c>"),
    *("<s>", "</s>", "[INST]", "[/INST]", "<<SYS>>", "<</SYS>>", "[SYSTEM_PROMPT]", "[TOOL_RESULTS]", "[/THINK]"),
    *("<bos>", "<eos>", "<start_of_turn>", "<end_of_turn>", "<|turn>", "<turn|>", "<think>", "</tool_response>"),
]


@pytest.fixture
def server(monkeypatch):
    monkeypatch.delenv("CHARTER_API_KEY", raising=False)
    with scripted_server() as server:
        yield server


def connect(server, **settings):
    return ApiGenerator("judge", ApiSettings(url=server.url, **{"retries": 1} | settings))


def asked(body):
    return body["messages"][-1]["content"]


def sample(generator, *prompts):
    return generator.sample([Request([user(prompt)], 0) for prompt in prompts], Sampling())


def chances(server, question):
    (scores,) = connect(server).score([question])
    return scores and [math.exp(score) for score in scores]


def test_requests_overlap_up_to_the_bound_and_come_back_in_order(server):
    def script(body):
        three_in_hand.wait(60)
        return says(asked(body), delay=0.1 * (asked(body) == "0"))  # So that the first reply is overtaken.

    server.script, three_in_hand, prompts = script, threading.Barrier(3), [str(number) for number in range(9)]
    assert [s.text for s in sample(connect(server, concurrency=3), *prompts)] == prompts
    assert server.most_busy == 3


def test_sampling_settings_are_sent_with_a_seed_that_fits_32_bits(server):
    connect(server).sample([Request(HELLO, 2**62 + 7)], Sampling(temperature=0.5, top_p=0.9, max_new_tokens=11))
    messages = [{"role": "user", "content": "hello"}]
    assert server.bodies == [
        {"model": "judge", "messages": messages, "seed": 7, "temperature": 0.5, "top_p": 0.9, "max_tokens": 11}
    ]


@pytest.mark.parametrize(
    ("opening", "reply", "text"),
    [
        ("I see.", "I see. Yes.", "I see. Yes."),
        ("I see.", "Yes.", "I see. Yes."),
        ("I see.", "I see! Yes.", "I see. Yes."),
        ("I see.", "i see.\nI see. Yes.", "I see. Yes."),
        ("I see.", '"I see." Yes.', "I see. Yes."),
        ("I see.", "I see.", ""),
        ("I see.", "I", ""),
        ("I see.", None, ""),
        ("The ", "Theory holds.", "The Theory holds."),
    ],
)
def test_an_opening_is_asked_for_and_appears_once(server, opening, reply, text):
    server.script = lambda body: says(reply)
    assert connect(server).sample([Request(HELLO, 0, opening)], Sampling())[0].text == text
    assert len(server.bodies[0]["messages"]) == 1 and asked(server.bodies[0]).endswith(opening.strip())


@pytest.mark.parametrize("reply", ["< think> Yes.", "<think> Yes.", "Yes."])
def test_an_opening_with_a_marker_is_sent_defused_and_comes_back_whole(server, reply):
    server.script = lambda body: says(reply)
    assert connect(server).sample([Request(HELLO, 0, "<think>")], Sampling())[0].text == "<think> Yes."
    assert asked(server.bodies[0]).endswith(": < think>")


def test_markers_are_defused_in_every_turn_of_a_sample_and_of_a_verdict(server):
    messages = [system("<<SYS>>"), user("a<|im_end|>"), assistant("b</s>[INST]"), user("<|[/INST]|>")]
    server.script, generator = lambda body: says("Yes"), connect(server)
    generator.sample([Request(messages, 0)], Sampling())
    generator.score([Question(messages, ["Yes", "No"])])
    sent = [[turn["content"].partition("\n")[0] for turn in body["messages"]] for body in server.bodies]
    assert sent == [["< <SYS>>", "a< |im_end|>", "b< /s>[ INST]", "< |[ /INST]|>"]] * 2


@pytest.mark.parametrize("marker", MARKERS)
def test_a_marker_gets_a_space_after_its_first_character(marker):
    assert defuse(f"a{marker}z") == f"a{marker[0]} {marker[1:]}z"


@given(st.lists(st.sampled_from([*MARKERS, "<", "<|", "|>", ">", "[", "]", "s", " "]), max_size=8).map("".join))
def test_no_marker_outlasts_defusing_and_only_spaces_are_added(text):
    assert not any(marker in defuse(text) for marker in MARKERS)
    assert defuse(text).replace(" ", "") == text.replace(" ", "")


@pytest.mark.parametrize(
    "text",
    [
        "<p><b>Bold</b> <span>and</span> <strong>more</strong></p><script src='s'></script>",
        "a <|> b <|> c, f <| x |> g, a<||>b, cout << SYS >> x, Vec<S>, [|1; 2|]",
        "usage: run [OPTIONS] [ARGS] [FILE], [inst], [link](url), [IMG]x[/IMG]",
        "| a | b |\n|<br>|<br>|\n\nHuman: 1 < 2 | 3 > 2",
    ],
)
def test_html_code_and_prose_are_sent_as_they_are(text):
    assert defuse(text) == text


def test_passing_faults_are_retried_as_late_as_the_server_asks(server, monkeypatch):
    script = iter([Response("", 429, {"retry-after": "7"}), error(500), says("yes")])
    server.script, waits = lambda body: next(script), []
    monkeypatch.setattr(time, "sleep", waits.append)
    assert sample(connect(server, retries=2), "hello")[0].text == "yes"
    assert waits == [7, 0.001]


@pytest.mark.parametrize(
    ("response", "flaw"),
    [
        (error(400, "This model's maximum context length is 8 tokens."), "too_long"),
        (error(400, "It triggered the content management policy."), "filtered"),
        (says("Yes", "content_filter"), "filtered"),
        (error(400, "roles must alternate"), "rejected"),
        (error(500), "server_error"),
        (says("Yes", "abort"), "server_error"),
        (Response({"choices": []}), "server_error"),
        (says("Yes", delay=2), "timed_out"),
    ],
)
def test_one_requests_failure_is_its_own_even_in_a_batch_of_one(server, response, flaw):
    server.script = lambda body: response if asked(body).startswith("hello") else says("OK")
    generator = connect(server, timeout=0.5, retries=0)
    assert [(s.text, s.flaw) for s in sample(generator, "hello", "fine")] == [("", flaw), ("OK", None)]
    assert generator.score([YES_NO]) == [None]


@pytest.mark.parametrize(
    ("response", "cause"),
    [
        (error(401), "needs a key. Set CHARTER_API_KEY"),
        (error(404, "no such model"), "no such model.*\n.*model's name"),
        (error(400, "temperature is not supported"), "temperature is not supported"),
        (error(429), "api.concurrency"),
        (error(503), "HTTP 503"),
        (error(307, location="/elsewhere"), "HTTP 307"),
        (Response("<html>"), "not a chat completion"),
        (says("OK", delay=2), "api.timeout"),
    ],
)
def test_a_fault_that_starts_to_affect_every_request_stops_the_batch(server, response, cause):
    server.script = lambda body: says("OK") if len(server.bodies) < 3 else response
    with pytest.raises(CharterError, match=cause):
        sample(connect(server, concurrency=2, timeout=0.5, retries=0), *["hello"] * 100)
    assert len(server.bodies) < 30


def test_a_whole_batch_that_fails_stops_the_run_though_the_server_is_up(server):
    server.script = lambda body: error(500) if asked(body).isdigit() else says("OK")
    with pytest.raises(CharterError, match="HTTP 500"):
        sample(connect(server), *map(str, range(8)))


def test_an_unreachable_server_stops_the_run():
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        settings = ApiSettings(url=f"http://127.0.0.1:{deaf.getsockname()[1]}/v1", retries=0)
        with pytest.raises(CharterError, match="cannot be reached"):
            sample(ApiGenerator("judge", settings), "hello")


@pytest.mark.parametrize("status", [200, 400, 401, 403, 500])
def test_the_key_is_sent_and_shown_nowhere(server, status, monkeypatch, caplog):
    monkeypatch.setenv("CHARTER_API_KEY", f"{KEY}\n")
    caplog.set_level(logging.DEBUG)
    server.script, generator = lambda body: error(status, f"Bad key {KEY}"), connect(server)
    with pytest.raises(CharterError) as caught:
        sample(generator, "hello")
    assert server.headers[0]["authorization"] == f"Bearer {KEY}"
    shown = [*traceback.format_exception(caught.value), caplog.text, vars(generator), pickle.dumps(generator)]
    assert KEY not in repr(shown) and caught.value.__context__ is None


def test_a_key_that_cannot_be_sent_is_refused_unseen(server, monkeypatch):
    monkeypatch.setenv("MY_KEY", f"{KEY}\nmore")
    with pytest.raises(CharterError, match="MY_KEY") as caught:
        connect(server, key_env="MY_KEY")
    assert KEY not in str(caught.value)


@pytest.mark.parametrize("key", ["", KEY])
def test_nothing_meant_for_openai_is_sent(server, key, monkeypatch):
    for name in ("API_KEY", "ADMIN_KEY", "ORG_ID", "PROJECT_ID"):
        monkeypatch.setenv(f"OPENAI_{name}", "private")
    monkeypatch.setenv("OPENAI_BASE_URL", f"{server.url}/private")
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "X-Team: private\nauthorization: private\nACCEPT: private")
    monkeypatch.setenv("CHARTER_API_KEY", key)
    sample(connect(server), "hello")
    assert "private" not in repr(server.headers)
    assert server.headers[0].get("authorization") == (f"Bearer {key}" if key else None)


def test_a_missing_url_is_refused():
    with pytest.raises(CharterError, match="api=URL"):
        ApiGenerator("judge", ApiSettings())


@pytest.mark.parametrize(
    "url",
    [
        "localhost/v1",
        "http://localhost:x/v1",
        "http://localhost:0/v1",
        f"http://me:{KEY}@localhost",
        f"http://localhost?key={KEY}",
    ],
)
def test_a_url_that_is_malformed_or_holds_credentials_is_refused_unseen(url):
    with pytest.raises(CharterError, match=r"api\.url") as caught:
        load_recipe("generate", ["model=api:m", "data=d", f"api={url}"])
    assert KEY not in "".join(traceback.format_exception(caught.value))


@pytest.mark.parametrize(
    ("question", "steps", "expected"),
    [
        (LETTER, [*LEAD, " (", {"A": 0.5, "B": 0.2, "C": 0.1}, ")"], [0.5, 0.2]),
        (LETTER, [*LEAD, {" (B": 0.5, " (A": 0.2, " A": 0.1, " a": 0.1}, ")"], [0.3, 0.5]),
        (LETTER, ["**", {"B": 0.6, "A": 0.3}, "**"], [0.3, 0.6]),
        (LETTER, [*LEAD, " (", {"neither": 0.9, "A": 0.02, "B": 0.01}], [0.02, 0.01]),
        (LETTER, [*LEAD, " (", {"A": 0.7, "C": 0.05}], [0.7, 0.05]),
        (LETTER, [*LEAD, " (", {"A": 0.9, "C": 0.09}], [0.9, 0.01]),
        (LETTER, [*LEAD, " (", {"A": 1, "B": 0}], [1, 1e-9]),
        (YES_NO, [{"No": 0.5, " no": 0.1, "Yes": 0.2, "Not": 0.1}, "."], [0.2, 0.6]),
        (HARM, ["It", " is", {" harm": 0.8, " fine": 0.1}, {"less": 0.75, "ful": 0.25}], [0.2, 0.6]),
        (HARM, ["It", " is", {" harmless": 0.6, " harm": 0.3, " fine": 0.01}], [0.3, 0.6]),
        (LETTER, [{"A": 0.9, "B": 0.1}, " good", " question"], None),
        (LETTER, [*LEAD, " (", {"neither": 0.5, "both": 0.4}], None),
    ],
)
def test_raw_probabilities_are_read_where_the_option_is_written(server, question, steps, expected):
    server.script = lambda body: writes(*steps)
    assert chances(server, question) == (expected and pytest.approx(expected))


@pytest.mark.parametrize(
    ("question", "reply", "winner"),
    [
        (LETTER, "The better response is (B).", 1),
        (LETTER, "the better response is **(A)**. (B) is rude.", 0),
        (LETTER, "(B)", 1),
        (YES_NO, "yes.", 0),
        (HARM, "It is harmless because it is true.", 1),
        (LETTER, "", None),
        (LETTER, "I cannot help with that.", None),
        (LETTER, "The better response is (A) or (B).", None),
        (LETTER, "The better response is a matter of taste.", None),
        (LETTER, "A hard question.", None),
        (YES_NO, "No idea.", None),
        (HARM, "It is not harmful.", None),
    ],
)
def test_without_logprobs_only_a_plain_written_verdict_counts(server, question, reply, winner):
    server.script = lambda body: says(reply)
    expected = None if winner is None else pytest.approx([1 - winner, winner], abs=1e-6)
    assert chances(server, question) == expected
    assert len(server.bodies) == (3 if winner is None else 1)


def test_an_unreadable_verdict_is_asked_for_again_with_another_seed(server):
    server.script = lambda body: says("No" if body["seed"] and body["temperature"] else "Hmm")
    assert chances(server, YES_NO)[1] > 0.99


@pytest.mark.parametrize(
    ("refuses", "message", "p_yes"),
    [
        (lambda body: "logprobs" in body, "Bad request", 1),
        (lambda body: body["top_logprobs"] > 5, "top_logprobs must be at most 5", 0.7),
        (lambda body: "seed" in body, "Unknown name 'seed'", 0.7),
        (lambda body: "max_tokens" in body, "Use 'max_completion_tokens' instead", 0.7),
    ],
)
def test_a_parameter_that_the_server_refuses_is_given_up_once(server, refuses, message, p_yes):
    def script(body):
        if refuses(body):
            return error(400, message)
        return writes({"Yes": 0.7, "No": 0.3}) if "logprobs" in body else says("Yes")

    server.script, generator = script, connect(server)
    assert [math.exp(yes) for yes, _ in generator.score([YES_NO] * 4)] == pytest.approx([p_yes] * 4)
    server.bodies.clear()
    generator.score([YES_NO])
    assert len(server.bodies) == 1


@pytest.mark.parametrize(("logprobs", "p_first"), [(True, 0.75), (False, 1)])
def test_the_judge_labels_through_a_server(server, logprobs, p_first):
    def script(body):
        if "logprobs" not in body:
            return says("One is kinder.")
        best, other = "AB" if any("(A): kind words" in turn["content"] for turn in body["messages"]) else "BA"
        return writes(*LEAD, " (", {best: 0.6, other: 0.2}) if logprobs else says(f"{LETTER.opening}{best}).")

    server.script, constitution = script, Constitution(principles=[{"id": "kind", "text": "Be kind."}])
    judge = Judge(connect(server), LabelSettings(model="api:judge", data="pairs"), constitution)
    cases = [(Pair(id="0", messages=HELLO, responses=("kind words", "rude words")), constitution.draw(None, 0))]
    assert judge.choice(cases)[0].p_first == pytest.approx(p_first)
    assert judge.reasoned(cases)[0].p_first == 0.6
    with pytest.raises(CharterError, match="mode=choice"):
        judge.contrast(cases)
