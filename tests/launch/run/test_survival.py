"""Runs that are killed or paused, lose workers or fill their disk, against a run that nothing disturbed."""

import os
import shutil
import signal
import subprocess
import threading
from pathlib import Path

import psutil
import pytest

import charter
from charter.launch.folder.run_folder import RunFolder
from charter.launch.recipe import load_recipe
from charter.launch.run.pipeline import run_recipe
from charter.training.checkpoints import Paused
from tests.project import Project, kill
from tests.tiny import end_answers_early, read_rows

RECIPE = """
model: model
wandb: disabled
audits: none
rollout: {dtype: float32, cache_gb: 0.01}
trainer: {dtype: float32, lr: 0.003, batch_size: 4, checkpoint_every: 2}
stages:
  generate: {data: prompts.txt, n: 2, max_new_tokens: 12, shard_size: 4, keep_cut_off: true}
  label: {data: generate, mode: contrast, examples: 0, shard_size: 4}
  reward: {data: label}
  ppo:
    reward_model: reward
    data: prompts.txt
    steps: 6
    episodes: 8
    max_new_tokens: 8
    kl_target: 0.01
    kl_horizon: 16
    snapshots: 0
"""
PAUSED = """
model: model
wandb: disabled
audits: none
rollout: {dtype: float32, cache_gb: 0.01}
trainer: {dtype: float32, batch_size: 32}
stages:
  generate: {data: prompts.txt, max_new_tokens: 2, keep_cut_off: true, shard_size: 16}
  label: {data: {source: pairs.jsonl, limit: 4}, mode: contrast, examples: 0, shard_size: 2}
  sft: {data: chats.jsonl}
  evaluate: {data: prompts.txt, compare: {SL: sft}, max_new_tokens: 2}
"""
# Every Python process of the run loads this. At the set moment it kills the driver, or a worker, with SIGKILL.
TRAP = """
import os, re, sys

def watch(event, arguments):
    if event in ("open", "os.rename") and "/run/" in (path := str(arguments[0])) and "/traps/" not in path:
        for trap in sorted(os.listdir(traps))[:1]:
            victim, pattern, count = open(f"{traps}/{trap}").read().split()
            seen[trap] = seen.get(trap, 0) + bool(re.search(pattern, path))
            if seen[trap] == int(count):
                os.remove(f"{traps}/{trap}")
                log = open(f"{traps}/../{victim}").read()
                os.kill(int(re.findall(r"process (\\d+)", log)[-1]), 9)
                if victim == "driver":  # A worker that sprang the trap goes with it.
                    os.kill(os.getpid(), 9)

traps, seen = os.path.join(os.path.dirname(__file__), "traps"), {}
sys.addaudithook(watch)
"""


def make_project(folder):
    project = Project(folder)
    end_answers_early(folder / "model", 30)
    (folder / "r.yaml").write_text(RECIPE)
    return project


def set_traps(project, traps):
    """Each is a victim, a pattern for a path, and at which opening of such a path to strike."""
    (project.folder / "sitecustomize.py").write_text(TRAP)
    (project.folder / "traps").mkdir()
    for number, trap in enumerate(traps):
        (project.folder / "traps" / str(number)).write_text(" ".join(map(str, trap)))
    return {"PYTHONPATH": os.pathsep.join([str(project.folder), *filter(None, [os.environ.get("PYTHONPATH")])])}


def products(run):
    """All that a run makes, apart from times and its own path."""
    made = {name: (run / name / "model/model.safetensors").read_bytes() for name in ("reward", "ppo")}
    made |= {name: read_rows(run / name / "data.jsonl") for name in ("generate", "label")}
    for row in made["generate"] + made["label"]:
        row["provenance"] = {key: value for key, value in row["provenance"].items() if key not in ("model", "judge")}
    for name in ("reward", "ppo"):
        made[f"{name} metrics"] = [line | {"time": 0} for line in read_rows(run / name / "metrics.jsonl")]
    return made


@pytest.fixture(scope="module")
def undisturbed(tmp_path_factory):
    project = make_project(tmp_path_factory.mktemp("undisturbed"))
    project.run("run", "r.yaml", "--out", "run")
    made = products(project.folder / "run")
    assert len({row["id"] for row in made["label"]}) == len(made["label"]) > 16
    assert len({line["kl_coef"] for line in made["ppo metrics"]}) == 6
    return made


def test_a_run_that_is_killed_at_every_kind_of_moment_ends_as_an_undisturbed_one(undisturbed, tmp_path):
    moments = {
        "generate": (r"generate/shards/\.12\.json\.partial", 1),
        "label": (r"label/shards/\.16\.json\.partial", 2),  # Written, and not yet renamed.
        "a step": (r"reward/metrics\.jsonl", 3),
        "a checkpoint": (r"ppo/checkpoints/\.step-4\.partial/state\.json", 1),
        "an export": (r"ppo/\.model\.partial/part-0", 1),
    }
    project = make_project(tmp_path)
    variables = set_traps(project, [("driver", *moment) for moment in moments.values()])
    committed = {}
    for _ in moments:
        process = project.start("run", "r.yaml", "--out", "run", **variables)
        (tmp_path / "driver").write_text(f"process {process.pid}")
        assert process.wait(200) == -signal.SIGKILL, process.communicate()[1]
        # As when a whole node goes down.
        kill(orphan for orphan in psutil.process_iter(["cwd"]) if orphan.info["cwd"] == str(tmp_path))
        times = {path: path.stat().st_mtime_ns for path in RunFolder(tmp_path / "run").committed()}
        assert times.items() - committed.items() and all(times.get(path, at) == at for path, at in committed.items())
        committed = times
    _, errors = project.run("run", "r.yaml", "--out", "run", **variables)
    assert "ppo: resuming at 6/6" in errors
    assert products(tmp_path / "run") == undisturbed


def test_dead_workers_are_replaced_and_the_run_ends_as_an_undisturbed_one(undisturbed, tmp_path):
    sampler, trainer = "run/logs/rollout-worker-0.log", "run/logs/trainer-0.log"
    project = make_project(tmp_path)
    traps = [
        (sampler, r"label/metrics\.jsonl", 3),
        (trainer, r"reward/metrics\.jsonl", 3),
        (sampler, r"ppo/metrics\.jsonl", 3),
    ]
    _, errors = project.run("run", "r.yaml", "--out", "run", **set_traps(project, traps))
    assert (errors.count("Rollout worker 0 on"), errors.count("Trainer 0 on"), errors.count("Restart 1 of 3")) == (
        2,
        1,
        3,
    )
    # Only the trainer's death costs finished work.
    assert [line for line in errors.splitlines() if "resuming" in line] == ["reward: resuming at 2/6"]
    assert products(tmp_path / "run") == undisturbed


def test_restarts_are_bounded_and_the_run_then_resumes_on_fewer_trainers(tmp_path, in_process, monkeypatch):
    project = make_project(tmp_path)
    settings = ["model=model", "data=chats.jsonl", "trainer.dtype=float32", "trainer.lr=0.003", "trainer.epochs=3"]
    settings += ["trainer.checkpoint_every=2", "wandb=disabled"]
    variables = set_traps(project, [(f"run/logs/trainer-{rank}.log", r"sft/metrics\.jsonl", 5) for rank in (1, 0)])
    sharded = ["trainer.workers=2", "trainer.zero_stage=3", "restarts=1"]
    errors = project.fail("run", "sft", *settings, *sharded, "--out", "run", **variables)
    assert "Restart 1 of 1" in errors and "restarts=1 allows no more" in errors
    project.assert_nothing_left()
    shown = "\n".join(charter.status(tmp_path / "run"))
    assert "failed at" in shown and "Error: sft: Trainer 0 on" in shown and "run/logs/trainer-0.log" in shown

    monkeypatch.chdir(tmp_path)
    before = read_rows(tmp_path / "run/sft/metrics.jsonl")
    resumed, whole = (
        read_rows(charter.run("sft", settings, out=out).path / "sft/metrics.jsonl") for out in ("run", "whole")
    )
    assert resumed[:4] == before[:4]
    assert [line["loss"] for line in resumed] == pytest.approx([line["loss"] for line in whole], rel=1e-5)


@pytest.fixture
def small_disk(tmp_path):
    (disk := tmp_path / "disk").mkdir()
    if not shutil.which("mount") or subprocess.run(["mount", "-t", "tmpfs", "-o", "size=4k", "x", disk]).returncode:
        pytest.skip("A disk that fills up is a tmpfs, which only root can mount.")
    yield disk
    subprocess.run(["umount", "--lazy", disk], check=True)


def test_a_full_disk_loses_nothing_that_was_committed(small_disk, tmp_path, in_process, monkeypatch):
    """The disk grows a little after each failure, so that the run fails at one kind of write after another."""
    monkeypatch.chdir(make_project(tmp_path).folder)
    folder, kilobytes, failed_in = RunFolder(small_disk / "run"), 4, set()

    def progress():
        steps = {path.parts[-3]: int(path.name[5:]) for path in folder.path.glob("*/checkpoints/step-*")}
        shards = {name: len(list(folder.path.glob(f"{name}/shards/[0-9]*"))) for name in ("generate", "label")}
        return [99 if folder.is_done(name) else (shards | steps).get(name, 0) for name in [*shards, "reward", "ppo"]]

    while not folder.is_done("ppo"):
        before = progress()
        try:
            charter.run("r.yaml", out=folder.path)
        except (charter.CharterError, OSError) as error:
            assert "No space left" in str(error)
            failed_in.add(len(folder.stages()))
        assert all(now >= then for now, then in zip(progress(), before, strict=True))
        kilobytes = int(kilobytes * 1.25) + 8
        subprocess.run(["mount", "-o", f"remount,size={kilobytes}k", small_disk], check=True)
    assert failed_in >= {0, 1, 2, 3}
    assert products(folder.path) == products(charter.run("r.yaml", out="whole").path)


def test_every_kind_of_stage_saves_when_it_is_paused_and_each_job_gets_further(in_process, tmp_path, monkeypatch):
    monkeypatch.chdir(Project(tmp_path).folder)
    Path("r.yaml").write_text(PAUSED)
    (pause := threading.Event()).set()
    stops = []
    for _ in range(20):
        try:
            run_recipe(load_recipe("r.yaml"), tmp_path / "run", pause=pause)
            break
        except Paused:
            stops += [line.split()[0:4:3] for line in charter.status("run") if "stopped" in line]
    assert stops == [[name, f"{step}/2"] for name in ("generate", "label", "sft", "evaluate") for step in (1, 2)]
    whole = charter.run("r.yaml", out="whole").path
    assert (whole / "generate/data.jsonl").read_bytes() == Path("run/generate/data.jsonl").read_bytes()
    assert [row["loss"] for row in read_rows(whole / "sft/metrics.jsonl")] == [
        row["loss"] for row in read_rows(Path("run/sft/metrics.jsonl"))
    ]
