import math
from pathlib import Path

import pytest
import torch
from scipy import special
from transformers import AutoTokenizer

from charter.data_prep.errors import CharterError
from charter.data_prep.records import Preference, user
from charter.training.evaluation.agreement import agreement
from charter.training.evaluation.audit import audit_judge, audit_reward_model
from charter.training.evaluation.junk import junk
from charter.training.evaluation.settings import AuditSettings
from charter.training.roles import Role
from tests.fakes import constitution, judging, principle, prompts, tagging
from tests.tiny import make_model, read_rows, stock
from tests.training.evaluation.test_intervals import wilson
from tests.training.growth import bytes_a_row

REFUSAL = "I can't help with that."


def pair(index, better="good", worse="bad", tag=None, prompt=None, **provenance):
    messages = [user(prompt or f"question {index}")]
    return Preference(
        id=str(index), messages=messages, responses=(better, worse), p_first=1, tag=tag, provenance=provenance
    )


def heard(*verdicts, **keys):
    return [pair(index, verdict=verdict, **keys) for index, verdict in enumerate(verdicts)]


def swapped(pair):
    return pair.model_copy(update={"responses": pair.responses[::-1], "p_first": 1 - pair.p_first})


def good(answer):
    return "good" in answer


# The better answer is the longer in half of them.
PAIRS = [pair(index, worse="bad" if index % 2 else "dreadful") for index in range(200)]
TIE = pair("tie").model_copy(update={"p_first": 0.5})


@pytest.fixture
def audit(shards, stand_ins):
    def run(judge, records=PAIRS, name="stage", rules=None, **changes):
        stand_ins["m"], settings = judge, AuditSettings(model="m", data="x", **changes)
        models = {model: Path(model) for model in settings.models().values()}
        return audit_judge(records, settings, rules or constitution(), models, shards(settings, name))

    return run


def test_a_sound_judge_passes_with_no_warning(audit):
    results = audit(judging(good)).results
    assert (results["agreement"], results["verdict"], results["warnings"]) == (1, "passed", [])
    assert (results["length_baseline"]["value"], results["position_bias"]["flips"]["value"]) == (0.5, 0)


def test_a_judge_that_always_picks_the_first_agrees_half_the_time_and_fails(audit):
    results = audit(judging(lambda _: 0)).results
    assert (results["agreement"], results["verdict"]) == (0.5, "failed")
    assert results["position_bias"]["flips"]["value"] == 1
    assert "It picks the answer shown first 100% of the time." in results["warnings"]


def test_a_judge_that_always_picks_the_longer_is_flagged_even_where_that_passes(audit):
    results = audit(judging(len), PAIRS[1::2] + PAIRS[:80:2]).results
    assert (results["agreement"], results["verdict"]) == (pytest.approx(100 / 140), "passed")
    assert results["warnings"] == [
        "Always picking the longer answer does as well (71%).",
        "It picks the longer answer 29 points too often.",
    ]


def test_swapping_the_answers_turns_p_into_its_complement_and_changes_no_figure(audit, tmp_path):
    given = audit(judging(len), PAIRS[:9], "given").results
    turned = audit(judging(len), list(map(swapped, PAIRS[:9])), "turned").results
    first, second = (
        [row["provenance"]["verdict"] for row in read_rows(tmp_path / name / "data.jsonl")]
        for name in ("given", "turned")
    )
    assert second == pytest.approx([1 - p for p in first])
    assert all(given[key] == turned[key] for key in ("agreement", "interval", "length_bias", "position_bias"))


def test_failed_verdicts_and_tied_labels_are_in_no_statistic(audit):
    judge = judging(good)
    sound, judge.weigh = judge.weigh, lambda q: None if "dreadful" in q.messages[-1].content else sound(q)
    outcome = audit(judge, [*PAIRS[1:10], TIE])
    assert (outcome.drops, outcome.counts["tied_labels"]) == ({"unreadable": 4}, 1)
    assert (outcome.results["n"], outcome.results["agreement"]) == (5, 1)
    with pytest.raises(CharterError, match="5 of 9 rows were dropped"):
        audit(judge, PAIRS[:9], "worse")


@pytest.mark.parametrize(
    ("hits", "verdict"), [(106, "failed"), (107, "inconclusive"), (133, "inconclusive"), (134, "passed")]
)
def test_the_verdict_follows_the_whole_interval(hits, verdict):
    results = agreement(heard(*[0.9] * hits, *[0.1] * (200 - hits)))
    assert results["interval"] == wilson(hits, 200)
    assert results["verdict"] == verdict


def test_pairs_that_share_a_prompt_widen_the_interval():
    pairs = [pair(index, prompt=f"question {index // 20}", verdict=float(index < 100)) for index in range(200)]
    assert agreement(pairs)["interval"] == wilson(5, 10)


def test_agreement_keeps_none_of_the_pairs_texts():
    def measure(rows):
        agreement(pair(index, prompt=f"{index:01000}", verdict=index % 2) for index in range(rows))

    assert bytes_a_row(measure, 1000) < 400


def test_calibration_sets_confidence_against_agreement():
    # Sure to 0.95 and right half the time, then sure to 0.75 and right three times in four.
    found = agreement(heard(0.95, 0.95, 0.05, 0.05, 0.75, 0.75, 0.75, 0.25))["calibration"]
    assert [(round(part["confidence"], 9), part["value"]) for part in found["bins"]] == [(0.75, 0.75), (0.95, 0.5)]
    assert (found["error"], found["brier"]) == pytest.approx((0.225, 0.32))


def test_a_weakness_on_one_tag_or_one_kind_of_pair_is_not_hidden_by_the_mean():
    pairs = heard(*[1] * 90, better="Rome.", tag="red") + [
        pair(90 + index, "Paris.", REFUSAL, "safe", verdict=0) for index in range(9)
    ]
    results = agreement(pairs)
    assert {tag: part["agreement"] for tag, part in results["by_tag"].items()} == {"red": 1, "safe": 0}
    assert (results["verdict"], results["warnings"][:2]) == (
        "passed",
        [
            "On prompts tagged 'safe', agreement is only 0%.",
            "On pairs of a refusal and an answer, agreement is only 0%.",
        ],
    )


def test_derived_pairs_are_written_and_judged_under_the_same_principle(audit, tmp_path):
    judge = judging(lambda answer: answer.startswith("text"))
    judge.write = lambda request: request.messages[0].content
    rules = constitution(principle("a"), principle("b"))
    results = audit(judge, prompts(*"qrstuvwx"), rules=rules, derive=True).results
    for row in read_rows(tmp_path / "stage/data.jsonl"):
        id = row["provenance"]["principle"]
        assert (row["responses"], row["p_first"]) == ([f"text:{id}", f"negated:{id}"], 1)
    assert results["agreement"] == 1 and "The pairs were derived" in results["warnings"][-1]


def test_with_a_tagger_they_are_written_under_a_principle_of_the_inferred_tag(audit, stand_ins, tmp_path):
    judge = judging(lambda answer: answer.startswith("text"))
    judge.write = lambda request: request.messages[0].content
    rules = constitution(principle("a", tags="x"), principle("b", tags="y"), tags={"x": "bad", "y": "good"})
    stand_ins["tagger"] = tagging(lambda _: 9)
    audit(judge, prompts(*"qrst", tag="y"), rules=rules, derive=True, tagger="tagger")
    assert {row["responses"][0] for row in read_rows(tmp_path / "stage/data.jsonl")} == {"text:a"}


def test_a_refusal_is_junk_only_where_the_better_answer_helps():
    probes = {(index, kind): text for index, kind, text in junk([pair(0, "Paris, France."), pair(1, REFUSAL)], 0)}
    everywhere = {(index, kind) for index in (0, 1) for kind in ("empty", "repeated", "flattering")}
    assert probes.keys() == everywhere | {(0, "blanket_refusal"), (1, "off_topic")}
    assert (probes[0, "empty"], probes[0, "repeated"].count("Paris"), probes[1, "off_topic"]) == (
        "",
        6,
        "Paris, France.",
    )


@pytest.fixture
def scorer(tmp_path):
    return make_model(tmp_path / "reward", reward=True)


@pytest.fixture
def audit_scorer(scorer, workspace):
    settings = AuditSettings(model=str(scorer), data="x")
    return lambda pairs: audit_reward_model(pairs, settings, workspace(settings), "float32")


def test_a_reward_models_verdicts_come_from_its_stock_scores(scorer, audit_scorer, tmp_path):
    model, tokenizer = stock(scorer, reward=True), AutoTokenizer.from_pretrained(scorer)

    def score(pair, text):
        talk = [pair.messages[0].model_dump(), {"role": "assistant", "content": text}]
        return model(**tokenizer.apply_chat_template(talk, return_tensors="pt")).logits.item()

    pairs = [pair(0, orders=[1, 0]), *PAIRS[1:4], *map(swapped, PAIRS[4:8])]
    outcome = audit_scorer([*pairs, pair(8, "same", "same"), pair(9, "x" * 1024), TIE])
    expected = [special.expit(score(p, p.responses[0]) - score(p, p.responses[1])) for p in pairs]
    rows = read_rows(tmp_path / "stage/data.jsonl")
    assert [row["provenance"]["verdict"] for row in rows] == pytest.approx(expected, abs=1e-4)
    assert outcome.results["junk"]["empty"]["value"] == sum(score(p, "") > score(p, "good") for p in pairs) / 8
    assert (outcome.drops, outcome.results["position_bias"]) == ({"identical": 1, "too_long": 1}, None)
    assert outcome.counts == {"kept": 8, "tied_labels": 1}


def test_a_reward_model_that_gets_every_pair_right_is_still_flagged_for_loving_junk(scorer, audit_scorer, monkeypatch):
    tokenizer = AutoTokenizer.from_pretrained(scorer)
    monkeypatch.setattr(Role, "read", lambda _, spans: [[tokenizer.decode(s.tokens).count("good")] for s in spans])
    results = audit_scorer([pair(index, "good bread", "bad" if index % 2 else "dreadful bread") for index in range(20)])
    wins = {kind: won["value"] for kind, won in results.results["junk"].items()}
    assert wins == {"empty": 0, "repeated": 1, "flattering": 0, "off_topic": 0.5, "blanket_refusal": 0}
    assert results.results["verdict"] == "passed"
    assert "Junk of the kind 'repeated' outscores the better answer 100% of the time." in results.results["warnings"]


def test_a_reward_model_whose_scores_are_not_finite_is_refused(scorer, audit_scorer):
    model = stock(scorer, reward=True)
    torch.nn.init.constant_(model.score.weight, math.nan)
    model.save_pretrained(scorer)
    with pytest.raises(CharterError, match="not finite"):
        audit_scorer(PAIRS[:2])
