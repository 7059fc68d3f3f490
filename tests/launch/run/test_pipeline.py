"""The pipeline and the run folder, with the workers in this process."""

import json
import shutil
import threading

import pytest
import wandb
from filelock import FileLock

import charter
from charter.launch.commands.closing_words import closing_words
from charter.launch.run import pipeline
from charter.launch.tracking import tracker
from charter.training.rollout.worker import RolloutWorker
from charter.training.stages import shards
from tests.tiny import make_model, read_rows, write_rows
from tests.waiting import wait_for

RECIPE = """
model: model
constitution: rules.yaml
wandb: disabled
audits: none
rollout: {dtype: float32, cache_gb: 0.01}
trainer: {dtype: float32, batch_size: 4}
stages:
  sft: {data: pairs.jsonl}
  label: {data: pairs.jsonl, mode: contrast, shard_size: 2}
  reward: {data: label}
"""
PAIRS = [{"prompt": f"question {index}", "chosen": "good", "rejected": "bad"} for index in range(10)]


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch, in_process, llama):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(llama, tmp_path / "model")
    write_rows(tmp_path / "pairs.jsonl", PAIRS)
    (tmp_path / "rules.yaml").write_text("- Be kind.\n- Be brief.\n")
    (tmp_path / "r.yaml").write_text(RECIPE)


def test_a_run_folder_holds_what_the_manual_promises(tmp_path):
    folder = charter.run("r.yaml")
    assert folder.path == tmp_path / "runs/r"
    assert (folder.recipe()["format"], "torch" in folder.recipe()["versions"]) == (1, True)
    summary = folder.summary("label")
    assert (summary["kind"], summary["status"], summary["counts"]["kept"]) == ("label", "done", 10)
    assert {"seconds", "drops", "results"} <= summary.keys()
    metrics = read_rows(folder.path / "sft/metrics.jsonl")
    assert [line["step"] for line in metrics] == [1, 2, 3]
    assert {"time", "loss", "grad_norm", "lr"} <= metrics[0].keys()
    assert {"judge", "principle", "mode"} <= read_rows(folder.path / "label/data.jsonl")[0]["provenance"].keys()
    assert folder.policy() == folder.path / "sft/model"


def test_an_edit_during_a_run_waits_for_the_next(redone, tmp_path, monkeypatch):
    monkeypatch.setattr(pipeline, "write_cards", lambda _: (tmp_path / "rules.yaml").write_text("- Be new.\n"))
    assert redone(until="label") == ["sft", "label"]
    assert list(json.loads((tmp_path / "run/label/principles.json").read_text()).values()) == ["Be kind.", "Be brief."]
    assert redone(until="label") == ["label"]


def test_only_the_stages_whose_settings_or_inputs_changed_are_redone(redone, tmp_path, caplog):
    assert redone(until="label") == ["sft", "label"]
    assert redone() == ["reward"]
    assert redone("trainer.checkpoint_every=7", "trainer.micro_batch_tokens=9", "rollout.max_batch=2") == []
    assert redone(recipe="run/recipe.yaml") == []

    labels = (tmp_path / "run/label/data.jsonl").read_text()
    (tmp_path / "rules.yaml").write_text("- Be kind.\n- Be honest.\n")
    assert redone() == ["label", "reward"]
    assert "label is out of date (constitution changed)" in caplog.text
    assert (tmp_path / "run/superseded/label-1/data.jsonl").read_text() == labels

    assert redone("stages.reward.trainer.lr=0.1") == ["reward"]
    assert redone("rollout.dtype=bfloat16", until="label") == ["label"]
    write_rows(tmp_path / "pairs.jsonl", [*PAIRS[:-1], PAIRS[-1] | {"chosen": "yes"}])
    assert redone() == ["sft", "label", "reward"]
    make_model(tmp_path / "model", seed=5)
    assert redone() == ["sft", "label", "reward"]


def test_the_closing_words_leave_out_later_stages_that_an_earlier_run_made(tmp_path):
    more = ["stages.again.kind=sft", "stages.again.data=pairs.jsonl", "stages.again.model=sft"]
    assert f"The model is in {tmp_path}/runs/r/again/model" in closing_words(charter.run("r.yaml", more), None)
    folder = charter.run("r.yaml", [*more, "seed=1"], until="sft")
    assert f"The model is in {tmp_path}/runs/r/sft/model" in closing_words(folder, "sft")


def test_a_misspelt_tag_is_pointed_out(redone, tmp_path, caplog):
    write_rows(tmp_path / "pairs.jsonl", [pair | {"tag": "Red-Team"} for pair in PAIRS])
    redone("stages.label.modes.red_team=contrast", until="label")
    assert "the tag 'Red-Team'. Did you mean 'red_team'?" in caplog.text


def test_a_project_that_is_moved_keeps_its_work(redone, tmp_path, tmp_path_factory, monkeypatch):
    redone()
    monkeypatch.chdir(shutil.copytree(tmp_path, tmp_path_factory.mktemp("moved") / "project"))
    assert redone() == []


def test_a_data_stage_resumes_from_its_shards_with_each_record_once(redone, tmp_path, monkeypatch):
    redone(out="whole", until="label")
    run, calls = RolloutWorker.run, []

    def fail_third(worker, job):
        calls.append(job)
        if len(calls) == 3:
            raise charter.CharterError("lost")
        return run(worker, job)

    monkeypatch.setattr(RolloutWorker, "run", fail_third)
    with pytest.raises(charter.CharterError, match="label: lost"):
        redone()
    assert json.loads((tmp_path / "run/label/summary.json").read_text())["status"] == "failed"
    with (tmp_path / "run/label/metrics.jsonl").open("a") as file:
        file.write('{"step": 3, "ti')

    assert redone(until="label") == ["label"]
    assert len(calls) == 3 + 3
    resumed, whole = (read_rows(tmp_path / name / "label/data.jsonl") for name in ("run", "whole"))
    assert [row["id"] for row in resumed] == [row["id"] for row in whole]
    assert [row["p_first"] for row in resumed] == pytest.approx([row["p_first"] for row in whole], abs=1e-4)
    assert [line["step"] for line in read_rows(tmp_path / "run/label/metrics.jsonl")] == [1, 2, 3, 4, 5]


def test_too_many_failed_verdicts_stop_the_stage(redone, tmp_path):
    with pytest.raises(charter.CharterError, match=r"10 of 10 rows were dropped \(low_mass: 10\)"):
        redone("stages.label.mode=choice", "stages.label.examples=0")
    assert not (tmp_path / "run/label/data.jsonl").exists()


def test_a_long_stage_that_keeps_nothing_stops_early(redone, monkeypatch):
    monkeypatch.setattr(shards, "_ROWS_BEFORE_JUDGING", 4)
    with pytest.raises(charter.CharterError, match="4 of 4 rows were dropped"):
        redone("stages.label.mode=choice")


@pytest.mark.parametrize("name", ["model", "sft"])
def test_a_policy_given_as_the_reward_model_is_refused_before_any_work(name, redone, tmp_path):
    with pytest.raises(charter.CharterError, match="is not a trained reward model"):
        redone("stages.ppo.data=pairs.jsonl", f"stages.ppo.reward_model={name}")
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("stages.reward.data=missing.jsonl", "no file, folder or earlier stage named 'missing.jsonl'"),
        ("stages.reward.model=./missing", "no model folder named './missing'"),
        ("stages.reward.model=nobody/nothing", "did not download from the Hub"),
        ("constitution=missing.yaml", "missing.yaml"),
        ("stages.reward.data=charter:helpfull", "Did you mean 'charter:helpful'?"),
    ],
)
def test_a_missing_input_of_a_late_stage_is_found_before_any_work(override, message, redone, tmp_path):
    with pytest.raises(charter.CharterError) as error:
        redone(override)
    assert message in str(error.value)
    assert not (tmp_path / "run").exists()


def test_a_run_overwrites_neither_a_users_files_nor_its_own_input(redone, tmp_path):
    (tmp_path / "recipe.yaml").write_text(RECIPE)
    with pytest.raises(charter.CharterError, match=r"recipe\.yaml was not written by a run"):
        redone(out=".")
    (tmp_path / "mine/label").mkdir(parents=True)
    with pytest.raises(charter.CharterError, match="label was not written by a run"):
        redone(out="mine")
    redone(until="sft")
    with pytest.raises(charter.CharterError, match="would replace its own input"):
        redone("model=run/sft/model")


def test_two_runs_cannot_share_a_folder(redone, tmp_path):
    (tmp_path / "run").mkdir()
    with FileLock(tmp_path / "run/.lock"), pytest.raises(charter.CharterError, match="Another run"):
        redone()


def test_training_finishes_when_wandb_fails(redone, monkeypatch, caplog, tmp_path):
    monkeypatch.setattr(wandb, "init", lambda **_: 1 / 0)
    redone("wandb=offline", until="sft")
    assert "W&B failed" in caplog.text
    assert len(read_rows(tmp_path / "run/sft/metrics.jsonl")) == 3


def test_training_finishes_when_wandb_hangs(redone, monkeypatch, caplog, tmp_path):
    release, held = threading.Event(), []

    def init(**_):
        held.append(threading.current_thread())
        release.wait()
        raise RuntimeError("no service")

    monkeypatch.setattr(wandb, "init", init)
    monkeypatch.setattr(tracker, "_CLOSE_SECONDS", 1)
    try:
        redone("wandb=offline", until="sft")
    finally:
        release.set()
    wait_for(lambda: held)[0].join()  # It changes the environment as it ends, which must not be in a later test.
    assert "W&B did not finish" in caplog.text
    assert len(read_rows(tmp_path / "run/sft/metrics.jsonl")) == 3


def test_a_conversation_remembers_its_turns(redone):
    redone(until="sft")
    conversation = charter.chat("run", max_new_tokens=4)
    answers = [conversation.say("hello"), conversation.say("and?")]
    assert [message.content for message in conversation.messages] == ["hello", answers[0], "and?", answers[1]]
