"""A judge and users' functions as PPO's reward, within whole recipes."""

import shutil
from pathlib import Path

import pytest

import charter
from charter.launch.folder.run_folder import RunFolder
from charter.launch.recipe import load_recipe
from tests.fakes import judging
from tests.tiny import end_answers_early, read_rows, write_rows

RECIPE = """
model: model
wandb: disabled
audits: {data: pairs.jsonl}
rollout: {cache_gb: 0.01, dtype: float32}
stages:
  ppo:
    data: pairs.jsonl
    constitution: rules.yaml
    advantage: grpo
    n: 4
    episodes: 64
    steps: 6
    max_new_tokens: 12
    snapshots: 0
    guard: {stop: false}
    trainer: {dtype: float32, lr: 0.02, batch_size: 64, schedule: constant}
"""
JUDGE, FUNCTION = "stages.ppo.judge={model: judge, examples: 0}", "stages.ppo.reward_function=score.py"


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch, in_process, llama, stand_ins):
    monkeypatch.chdir(tmp_path)
    for name in ("model", "judge"):
        shutil.copytree(llama, name)
    end_answers_early("model", 80)
    write_rows(Path("pairs.jsonl"), [{"prompt": f"q {n}", "chosen": "see", "rejected": "no"} for n in range(16)])
    Path("r.yaml").write_text(RECIPE)
    Path("rules.yaml").write_text("- Use the letter e.\n")
    Path("score.py").write_text("def reward(messages, answer):\n    return len(messages[0]['content'])\n")
    stand_ins["judge"] = judging(lambda answer: answer.count("e"))
    stand_ins["judge"].sleep = lambda: None


def test_a_judge_is_audited_and_then_teaches_the_policy_by_its_principles(redone, stand_ins):
    Path("score.py").write_text("def reward(messages, answer):\n    return answer.count('e')\n")
    watching = "stages.ppo.reward_function={file: score.py, weight: 0}"
    assert redone(JUDGE, watching, "stages.ppo.steps=10") == ["ppo_judge_audit", "ppo"]
    first, *_, last = read_rows(Path("run/ppo/metrics.jsonl"))
    assert last["reward_function"] > 2 * first["reward_function"] and last["unjudged_rate"] == 0
    assert "Use the letter e." in stand_ins["judge"].questions[-1].messages[-1].content
    assert redone(recipe="run/recipe.yaml") == []


def test_a_judge_that_fails_its_audit_or_gives_no_verdicts_teaches_nothing(redone, stand_ins):
    stand_ins["judge"].weigh = judging(lambda answer: -answer.count("e")).weigh
    with pytest.raises(charter.CharterError, match="ppo_judge_audit: the judge agrees with 0%"):
        redone(JUDGE)
    stand_ins["judge"].weigh = lambda _: None
    with pytest.raises(charter.CharterError, match=r"no verdict on .*unreadable"):
        redone(JUDGE, "audits=none")


def test_a_label_stages_judge_can_be_named():
    added = ["stages.label={data: pairs.jsonl, model: judge, mode: contrast}", "stages.rl={kind: ppo, data: d, n: 2}"]
    recipe = load_recipe("r.yaml", [FUNCTION, *added, "stages.rl.judge=label", "stages.rl.judge.weight=2"])
    judge = recipe.stages["rl"].judge
    assert (Path(judge.model).name, judge.mode, judge.weight) == ("judge", "contrast", 2)


def test_overrides_reach_into_a_reward_and_take_it_away():
    given = ["stages.ppo.reward_model={model: r, weight: 2}", "stages.ppo.reward_function=[score.py]", JUDGE]
    ppo = load_recipe(
        "r.yaml", [*given, "stages.ppo.reward_model=null", "stages.ppo.reward_function.0.weight=3"]
    ).stages["ppo"]
    assert (ppo.reward_model, ppo.reward_function[0].weight) == (None, 3)
    assert load_recipe("r.yaml", [*given, "stages.ppo.reward_function=null"]).stages["ppo"].reward_function == []


def test_editing_the_function_outdates_the_stage_and_editing_unread_principles_does_not(redone):
    assert redone(FUNCTION, "stages.ppo.steps=1") == ["ppo"]
    Path("rules.yaml").write_text("- Be brief.\n")
    assert redone(recipe="run/recipe.yaml") == redone(FUNCTION, "stages.ppo.steps=1") == []
    Path("score.py").write_text("def reward(messages, answer):\n    return 1\n")
    assert redone(FUNCTION, "stages.ppo.steps=1") == ["ppo"]


@pytest.mark.parametrize(
    ("code", "message", "starts"),
    [
        ("def score(messages, answer): ...", "has no function 'reward'", False),
        ("def reward(:", "failed as it was loaded: SyntaxError", False),
        ("def reward(messages, answer): ...", "gave no number for the answer", True),
        ("def reward(messages, answer): return float('nan')", "it returned nan", True),
    ],
)
def test_a_faulty_function_is_named_as_early_as_it_can_be(code, message, starts, redone):
    Path("score.py").write_text(code)
    with pytest.raises(charter.CharterError, match=message):
        redone(FUNCTION)
    assert (RunFolder(Path("run")).recipe() is not None) == starts
