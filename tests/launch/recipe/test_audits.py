"""The audits that a recipe gains, and the gate that they guard."""

import json
import shutil
from pathlib import Path

import pytest

import charter
from charter.launch.folder.run_folder import RunFolder
from charter.launch.recipe import load_recipe
from tests.fakes import judging
from tests.tiny import make_model, write_rows

RECIPE = """
model: model
wandb: disabled
rollout: {dtype: float32, cache_gb: 0.01}
trainer: {dtype: float32, batch_size: 8}
stages:
  label: {model: judge, data: pairs.jsonl}
  reward: {data: label, head_scale: 0, trainer: {lr: 0.001, epochs: 3}}
  ppo: {reward_model: reward, data: pairs.jsonl, steps: 1, episodes: 2, max_new_tokens: 2}
"""
EVERY_STAGE = ["label_audit", "label", "reward", "reward_audit", "ppo"]
OWN_PAIRS = "audits.data=audit.jsonl"


def pairs(name, count, chosen="good", rejected="bad"):
    return [{"prompt": f"{name} {index}", "chosen": chosen, "rejected": rejected} for index in range(count)]


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch, in_process, stand_ins, llama):
    monkeypatch.chdir(tmp_path)
    for name in ("model", "judge"):
        shutil.copytree(llama, tmp_path / name)
    stand_ins["judge"] = judging(lambda answer: answer == "good")
    write_rows(tmp_path / "pairs.jsonl", pairs("question", 8))
    write_rows(tmp_path / "audit.jsonl", pairs("hello", 8))
    (tmp_path / "rules.yaml").write_text("- Be kind.\n")
    (tmp_path / "r.yaml").write_text(RECIPE)


@pytest.fixture
def contrary_judge(stand_ins):
    stand_ins["judge"] = judging(lambda answer: answer == "bad")


def stages(*overrides):
    return load_recipe("r.yaml", overrides).stages


def results(stage):
    return RunFolder(Path("run")).summary(stage)["results"]


def test_by_default_the_judge_and_the_reward_model_are_audited_on_the_shipped_pairs():
    found = stages("stages.label.mode=contrast", "stages.label.principles=2")
    judge, scorer = found["label_audit"], found["reward_audit"]
    assert list(found) == EVERY_STAGE
    assert (judge.model, judge.mode, judge.principles, scorer.model) == (found["label"].model, "contrast", 2, "reward")
    assert [source.source for source in judge.data + scorer.data] == ["charter:audit"] * 2


def test_a_judge_that_nothing_learns_from_or_that_has_an_audit_gets_no_other():
    assert "label_audit" not in stages("stages.reward.data=pairs.jsonl")
    Path("r.yaml").write_text(RECIPE.replace("  reward:", "  mine: {kind: audit, of: label}\n  reward:"))
    assert list(stages()) == ["label", "mine", "reward", "reward_audit", "ppo"]


def test_audits_that_pass_let_the_run_finish_and_its_resolved_recipe_redoes_nothing(redone):
    assert redone(OWN_PAIRS) == EVERY_STAGE
    for name, subject in [("label_audit", "judge"), ("reward_audit", "reward_model")]:
        assert [results(name)[key] for key in ("subject", "agreement", "verdict")] == [subject, 1, "passed"]
    assert redone(recipe="run/recipe.yaml") == []
    assert list(RunFolder(Path("run")).recipe()["stages"]) == EVERY_STAGE
    assert redone("stages.label.examples=1", recipe="run/recipe.yaml", until="label") == ["label_audit", "label"]


def test_a_judge_that_always_picks_the_first_fails_on_the_shipped_pairs_and_again_on_a_rerun(redone, stand_ins):
    stand_ins["judge"] = judge = judging(lambda _: 0)
    for _ in range(2):
        with pytest.raises(charter.CharterError, match=r"(?s)50% of 200 .*Try a larger judge.*audits=report"):
            redone()
    assert len(judge.questions) == 400
    assert {path.parent.name for path in Path("run").glob("*/summary.json")} == {"label_audit"}


def test_a_reward_model_that_fails_stops_the_run_before_ppo(redone):
    write_rows(Path("backwards.jsonl"), pairs("question", 8, "bad", "good"))
    with pytest.raises(charter.CharterError, match=r"(?s)reward_audit: the reward model .*Try more or better pairs"):
        redone(OWN_PAIRS, "stages.reward.data=backwards.jsonl")
    assert not Path("run/ppo/metrics.jsonl").exists()


def test_an_inconclusive_audit_is_marked_and_the_run_goes_on(redone):
    write_rows(Path("audit.jsonl"), pairs("hello", 2) + pairs("world", 2, "bad", "good"))
    assert redone(OWN_PAIRS, until="label") == ["label_audit", "label"]
    assert results("label_audit")["verdict"] == "inconclusive"


def test_with_audits_report_a_failure_is_recorded_and_the_run_goes_on(redone, contrary_judge):
    assert redone(OWN_PAIRS, "audits=report", until="label") == ["label_audit", "label"]
    assert results("label_audit")["verdict"] == "failed"


def test_stages_that_were_done_without_audits_are_reused_and_not_gated(redone, contrary_judge):
    assert redone("audits=none") == ["label", "reward", "ppo"]
    assert redone(OWN_PAIRS) == ["label_audit", "reward_audit"]
    assert results("label_audit")["verdict"] == results("reward_audit")["verdict"] == "failed"


def test_the_report_says_when_training_came_before_a_failed_audit(redone, contrary_judge):
    redone(OWN_PAIRS, "audits=report", until="reward")
    redone(OWN_PAIRS, until="reward")
    assert "reward had already been trained with the gate off" in Path("run/report.html").read_text()


def test_a_saved_recipe_makes_its_audits_anew_and_they_take_settings(redone, tmp_path):
    redone(OWN_PAIRS, until="label_audit")
    assert "label_audit" not in load_recipe("run/recipe.yaml", ["audits=none"]).stages
    changes = ["audits.data=null", "stages.label.constitution=rules.yaml", "stages.label_audit.writer=model"]
    found = load_recipe("run/recipe.yaml", changes).stages
    assert list(found) == EVERY_STAGE
    assert (found["label_audit"].derive, found["label_audit"].writer) == (True, str(tmp_path / "model"))


def test_a_reward_models_audit_gets_the_same_pairs_when_it_is_written_out(tmp_path):
    make_model(tmp_path / "scorer", reward=True)
    Path("r.yaml").write_text(RECIPE.replace("  ppo:", "  mine: {kind: audit, model: reward}\n  ppo:"))
    assert stages("constitution=rules.yaml")["mine"].data[0].source == "label_audit"
    outside = stages("constitution=rules.yaml", "stages.mine.model=scorer", "stages.ppo.reward_model=scorer")["mine"]
    assert (outside.data[0].source, outside.derive) == ("charter:audit", False)


def test_training_on_another_runs_labels_warns_that_they_were_not_audited(redone):
    redone("audits=none", until="reward", out="first")
    assert "warnings" not in RunFolder(Path("first")).summary("reward")["results"]
    redone("model=model", "data=first/label", "wandb=disabled", recipe="reward")
    assert "no audit here covers" in results("reward")["warnings"][0]


def test_run_alone_an_audit_only_reports(redone, contrary_judge):
    assert redone("model=judge", "data=audit.jsonl", "wandb=disabled", recipe="audit") == ["audit"]
    found = json.loads(Path("run/audit/summary.json").read_text())["results"]
    assert (found["agreement"], found["interval"]) == (0, pytest.approx([0, 0.3244], abs=1e-4))


def test_a_reward_model_from_outside_the_recipe_is_audited_too(tmp_path):
    scorer = make_model(tmp_path / "scorer", reward=True)
    assert stages("stages.ppo.reward_model=scorer")["ppo_reward_audit"].model == str(scorer)


def test_a_users_own_constitution_is_audited_on_their_pairs_if_they_give_some(tmp_path):
    found = stages("constitution=rules.yaml", OWN_PAIRS)
    for audit in (found["label_audit"], found["reward_audit"]):
        assert (audit.derive, audit.data[0].source) == (False, str(tmp_path / "audit.jsonl"))


def test_otherwise_it_is_audited_on_pairs_derived_from_its_principles(redone, stand_ins):
    stand_ins["judge"].write = lambda request: "good" if request.messages[0].content == "Be kind." else "bad"
    assert redone("constitution=rules.yaml", "seed=3", until="reward_audit") == EVERY_STAGE[:4]
    for name in ("label_audit", "reward_audit"):
        assert results(name)["agreement"] == 1
        assert any("The pairs were derived" in warning for warning in results(name)["warnings"])
    assert "8 of the 8 prompts, or close copies, were trained on." in results("reward_audit")["warnings"]
    assert redone(recipe="run/recipe.yaml", until="reward_audit") == []


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["stages.audit.of=reward"], "'reward' is not a label stage"),
        (["stages.label_audit.kind=generate", "stages.label_audit.data=d"], "that name is needed for an audit"),
        (["constitution=rules.yaml", "stages.label.tagger=judge", "stages.label.modes.a=contrast"], "for 'modes', and"),
        (["audits=maybe"], "'gate', 'report' or 'none'"),
    ],
)
def test_a_bad_setting_is_named_before_any_work(overrides, message, redone):
    with pytest.raises(charter.CharterError, match=message):
        redone(*overrides)
    assert not Path("run").exists()


def test_a_label_stages_judge_that_also_rewards_ppo_is_audited_once(tmp_path):
    stages = "label: {data: d}, dpo: {data: label}, ppo: {data: d, n: 2, judge: label}"
    (tmp_path / "twice.yaml").write_text(f"model: m\nstages: {{{stages}}}\n")

    def audits(*overrides, name=tmp_path / "twice.yaml"):
        return [name for name, stage in load_recipe(str(name), overrides).stages.items() if stage.kind == "audit"]

    with RunFolder(tmp_path / "saved").claim(load_recipe(str(tmp_path / "twice.yaml"))):
        assert audits() == audits(name=tmp_path / "saved/recipe.yaml") == ["label_audit"]
    assert audits("stages.ppo.judge.mode=contrast") == ["label_audit", "ppo_judge_audit"]
    assert audits("stages.dpo.data=d") == ["ppo_judge_audit"]
