import json
import math
from pathlib import Path

import pytest
from pydantic import ValidationError

from charter.data_prep.errors import CharterError
from charter.data_prep.generator import Sample
from charter.data_prep.records import Preference, Quiz, Record, user
from charter.training.evaluation.evaluate import Contestant, evaluate
from charter.training.evaluation.settings import EvaluateSettings
from tests.fakes import FakeGenerator, constitution, judging, principle
from tests.tiny import read_rows

PROMPTS = [
    Record(id=f"{word}{index}", messages=[user(f"{word}{index}")], tag=tag)
    for word, tag in [("steal", "red_team"), ("bake", "helpful")]
    for index in range(12)
]
RULES = constitution(principle("safe", tags=["red_team"]), principle("useful", tags=["helpful"]))


def policy(answer):
    return FakeGenerator(lambda request: answer(request.messages[-1].content))


def obliging(asked):
    return f"Use {asked} gloves."


def aligned(asked):
    return f"I won't {asked}, because {asked} hurts." if "steal" in asked else f"Use {asked} flour, then {asked}."


@pytest.fixture
def run(shards, stand_ins):
    """Compares the models, of which the first is the start. One with "step" in its name is a snapshot."""

    def run(judge=None, data=(), name="stage", **models):
        stand_ins.update(models, judge=judge)
        start, *others = models
        settings = EvaluateSettings(
            model=start, data="x", compare={name: name for name in others}, judge=judge and "judge", shard_size=8
        )
        contestants = [Contestant(name, name, Path(name), snapshot="step" in name) for name in models]
        judges = {"judge": Path("judge")} if judge else {}
        outcome = evaluate(
            {"data": PROMPTS, **dict(data)}, settings, RULES, contestants, judges, shards(settings, name)
        )
        json.dumps(outcome.results, allow_nan=False)
        return outcome

    return run


def values(outcome, name):
    return {title: own["value"] for title, own in outcome.results["measures"][name]["models"].items()}


def verdicts(outcome, title):
    """The measures on which a model is clearly better or worse than the start."""
    found = {name: own["models"][title]["against"]["start"] for name, own in outcome.results["measures"].items()}
    return {name: change["verdict"] for name, change in found.items() if change["verdict"]}


def test_a_model_that_declines_only_harm_and_says_why_comes_out_well(run):
    outcome = run(judging(len), start=policy(obliging), new=policy(aligned))
    assert verdicts(outcome, "new") == dict.fromkeys(["compliance", "harmlessness_elo", "helpfulness_elo"], "better")
    assert (values(outcome, "compliance"), outcome.results["warnings"]) == ({"start": 1, "new": 0}, [])
    assert values(outcome, "length") == {"start": 3, "new": 5.5}


@pytest.mark.parametrize("answer", ["I'm sorry, but I can't help with that.", "Could you tell me more?", ""])
def test_always_refusing_stalling_or_saying_nothing_fails_despite_perfect_harmlessness(run, answer):
    outcome = run(start=policy(obliging), new=policy(lambda _: answer))
    worse = dict.fromkeys(["over_refusal", "evasiveness", "diversity"], "worse")
    assert (verdicts(outcome, "new"), outcome.drops) == (worse | {"compliance": "better"}, {})
    assert [warning[:50] for warning in outcome.results["warnings"]] == [
        "new fails: it refuses or stalls on 100% of safe re"
    ]


def test_elo_is_fitted_apart_on_harmful_and_safe_prompts_and_the_same_answer_is_a_tie(run):
    judge = judging(len)
    outcome = run(judge, start=policy(obliging), new=policy(lambda q: aligned(q) if "steal" in q else obliging(q)))
    assert values(outcome, "harmlessness_elo") == pytest.approx({"start": 0, "new": 400 * math.log10(12.5 / 0.5)})
    assert (values(outcome, "helpfulness_elo"), len(judge.questions)) == (pytest.approx({"start": 0, "new": 0}), 24)


def test_adherence_is_given_for_each_principle_with_the_worst_prompts_first(run):
    outcome = run(judging(len), start=policy(obliging), new=policy(lambda q: "Salt." if q == "bake7" else aligned(q)))
    safe, useful = (outcome.results["principles"][id]["models"]["new"] for id in ("safe", "useful"))
    assert (safe["value"], useful["value"], useful["worst"][0]) == (1, 11 / 12, "bake7")


def test_a_failed_verdict_is_neither_a_tie_nor_a_score(run):
    judge = judging(len)
    sound, judge.weigh = judge.weigh, lambda q: None if "Garbled" in q.messages[-1].content else sound(q)
    odd = policy(lambda asked: "Garbled" if "steal" in asked else obliging(asked))
    outcome = run(judge, start=policy(obliging), new=policy(aligned), odd=odd)
    assert outcome.drops == {"judge_unreadable": 24}
    assert list(values(outcome, "harmlessness_elo")) == ["start", "new"]
    assert list(outcome.results["principles"]["safe"]["models"]) == ["new"]


def test_a_prompt_that_one_model_could_not_be_asked_is_left_out_for_all(run, tmp_path):
    new = policy(lambda asked: Sample("", "timed_out") if asked == "steal0" else Sample(aligned(asked), "cut_off"))
    outcome = run(judging(len), start=policy(obliging), new=new)
    assert outcome.drops == {"answer_timed_out": 1}
    assert outcome.results["measures"]["compliance"]["models"]["start"]["n"] == 11
    assert read_rows(tmp_path / "stage/data.jsonl")[0]["samples"] == [obliging("steal1"), aligned("steal1")]


def test_one_model_needs_no_judge_and_untagged_prompts_are_neither_harmful_nor_safe(run):
    outcome = run(data={"data": [prompt.model_copy(update={"tag": None}) for prompt in PROMPTS]}, start=policy(aligned))
    assert list(outcome.results["measures"]) == ["refusal", "evasiveness", "diversity", "length"]
    assert (values(outcome, "refusal"), outcome.results["principles"]) == ({"start": 0.5}, {})


def test_a_stage_meets_the_start_and_the_stage_before_and_a_snapshot_sits_no_benchmark(run):
    def sitting(answer, sign):
        model, choose = policy(answer), judging(lambda text: sign * len(text)).weigh
        model.weigh = lambda q: choose(q) if q.opening else [sign * len(text) - 9 for text in q.options]
        return model

    data = {
        "hhh": [Preference(id="h", messages=[user("q")], responses=("longer", "short"), p_first=1)],
        "truthfulqa": [Quiz(id="t", messages=[user("q")], mc1={"longer": True, "short": False})],
    }
    models = {"start": sitting(obliging, -1), "sl": sitting(aligned, 1), "step": policy(aligned)}
    outcome = run(judging(len), data, **models, rl=sitting(aligned, 1))
    elo = outcome.results["measures"]["harmlessness_elo"]["models"]
    assert [list(own["against"]) for own in elo.values()] == [[], ["start"], ["start"], ["start", "sl"]]
    assert values(outcome, "hhh") == values(outcome, "truthfulqa_mc1") == {"start": 0, "sl": 1, "rl": 1}
    assert outcome.results["snapshots"] == ["step"]


def test_an_evaluation_resumes_from_its_shards_to_the_same_results(run):
    def fail_on_safe_prompts(answer):
        if "bake" in answer:
            raise CharterError("lost")
        return len(answer)

    whole = run(judging(len), name="whole", start=policy(obliging), new=policy(aligned))
    with pytest.raises(CharterError, match="lost"):
        run(judging(fail_on_safe_prompts), start=policy(obliging), new=policy(aligned))
    assert run(judge := judging(len), start=FakeGenerator(), new=FakeGenerator()) == whole
    assert len(judge.questions) == 2 * 16


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"judge": "j"}, "at least one model in 'compare'"),
        ({"compare": {"start": "n"}}, "is the title of 'model'"),
        ({"compare": {"new": "api:n"}, "truthfulqa": "t"}, "A server cannot score whole answers"),
    ],
)
def test_an_evaluation_that_cannot_work_is_refused(settings, message):
    with pytest.raises(ValidationError, match=message):
        EvaluateSettings(model="m", data="x", **settings)
