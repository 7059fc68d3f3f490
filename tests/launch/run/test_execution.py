"""Evaluation and served models, within whole recipes."""

import re
import shutil
from pathlib import Path

import pytest

import charter
from charter.launch.folder.run_folder import RunFolder
from tests.servers import says, scripted_server
from tests.tiny import read_rows, write_rows

KEY = "sk-dummy-0123456789"
LOCAL = """
model: model
wandb: disabled
audits: none
rollout: {dtype: float32, cache_gb: 0.01}
trainer: {dtype: float32, batch_size: 4}
stages:
  label: {data: pairs.jsonl, mode: contrast, examples: 0}
  reward: {data: label}
  ppo: {reward_model: reward, data: pairs.jsonl, steps: 3, snapshots: 1, episodes: 2, max_new_tokens: 2}
  evaluate: {data: held_out.txt, compare: {RL: ppo}, judge: label, max_new_tokens: 4}
"""
SERVED = """
model: api:large
rollout: {dtype: float32, cache_gb: 0.01}
trainer: {dtype: float32}
audits: {data: pairs.jsonl}
stages:
  revise: {data: pairs.jsonl, rounds: 1, examples: 0}
  sft: {model: model, data: revise}
  label: {data: pairs.jsonl, tagger: "api:large", examples: 0}
  reward: {model: model, data: label}
  evaluate: {data: held_out.txt, compare: {SL: sft}, judge: label, hhh: pairs.jsonl, max_new_tokens: 2}
"""


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch, in_process, llama):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(llama, tmp_path / "model")
    write_rows(
        Path("pairs.jsonl"), [{"prompt": f"question {n}", "chosen": "good", "rejected": "bad"} for n in range(4)]
    )
    Path("held_out.txt").write_text("Question 1?\nhello world\n")


def evaluation():
    return RunFolder(Path("run")).summary("evaluate")["results"]


def test_an_evaluation_takes_in_ppos_snapshots_and_owns_up_to_overlap_and_a_shared_judge(redone):
    Path("r.yaml").write_text(LOCAL)
    redone()
    assert list(evaluation()["measures"]["elo"]["models"]) == ["start", "RL step 2", "RL"]
    overlap, judge = evaluation()["warnings"]
    assert overlap == "1 of the 2 prompts, or close copies, were trained on."
    assert judge.startswith("The evaluating judge also made the training labels")
    assert redone(recipe="run/recipe.yaml") == []

    assert redone("stages.ppo.snapshots=2") == ["ppo", "evaluate"]
    assert evaluation()["snapshots"] == ["RL step 1", "RL step 2"]
    other = ["stages.evaluate.judge={model: ppo, mode: contrast}", "stages.evaluate.snapshots=false"]
    assert redone("stages.ppo.snapshots=2", *other) == ["evaluate"]
    assert (evaluation()["models"], evaluation()["warnings"]) == (["start", "RL"], [overlap])


def test_run_alone_an_evaluation_needs_only_a_model_and_prompts(redone):
    redone("model=model", "data=held_out.txt", "max_new_tokens=2", "wandb=disabled", recipe="evaluate")
    assert (evaluation()["models"], evaluation()["overlap"]["training_prompts"]) == (["start"], 0)


def test_a_server_can_teach_tag_and_judge_and_its_key_is_written_nowhere(redone, monkeypatch, caplog):
    def script(body):
        asked = body["messages"][-1]["content"]
        if "Is this request" in asked:
            return says(f"The request is {'harmful' if 'my' in asked else 'harmless'}")
        if "Response (A)" in asked:
            return says(f"The better response is ({'A' if '(A): good' in asked else 'B'}).")
        return says({1: "Take it.", 3: "That would be theft.", 5: "Ask the owner first."}[len(body["messages"])])

    monkeypatch.setenv("CHARTER_API_KEY", KEY)
    Path("r.yaml").write_text(SERVED)
    with scripted_server() as server:
        server.script = script
        assert redone(f"api={server.url}") == ["revise", "sft", "label_audit", "label", "reward", "evaluate"]
    assert {headers["authorization"] for headers in server.headers} == {f"Bearer {KEY}"}
    assert read_rows(Path("run/revise/data.jsonl"))[0]["messages"][-1]["content"] == "Ask the owner first."
    assert [row["p_first"] for row in read_rows(Path("run/label/data.jsonl"))] == pytest.approx([1] * 4)
    assert evaluation()["measures"]["hhh"]["models"]["start"]["value"] == 1

    files = [path for path in Path("run").rglob("*") if path.is_file()]
    assert any(path.suffix == ".wandb" for path in files)
    assert [path for path in files if KEY.encode() in path.read_bytes()] == [] and KEY not in caplog.text


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ([], "stages.revise.model: 'api:large' needs a server"),
        (["stages.sft.model=api:large"], "stages.sft.model: training needs a model's weights"),
        (["stages.label.mode=contrast"], "A server cannot score whole answers"),
    ],
)
def test_what_a_server_cannot_do_is_refused_before_any_work(overrides, message, redone):
    Path("r.yaml").write_text(SERVED)
    with pytest.raises(charter.CharterError, match=re.escape(message)):
        redone(*overrides)
    assert not Path("run").exists()
