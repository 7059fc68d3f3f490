"""Jobs on a real SLURM, with real Ray and DeepSpeed across two network namespaces."""

import json
import re
import sys

import pytest
import yaml

from tests.launch.cluster.slurm import two_nodes
from tests.project import Project
from tests.tiny import end_answers_early, read_rows, stock
from tests.waiting import wait_for

RUN = """it's 100% a "run" $(touch pwned) #1"""
SECRET = "0123456789abcdef0123456789abcdef01234567"
SMALL = {"max_new_tokens": 12, "max_drop_share": 1, "shard_size": 2}
CONSTITUTIONAL = {
    "revise": SMALL | {"data": "prompts.txt", "rounds": 1, "examples": 0},
    "helpful": SMALL | {"data": "prompts.txt"},
    "pairs": SMALL | {"data": "prompts.txt"},
    "label": {"mode": "contrast", "examples": 0, "shard_size": 2},
    "reward": {"data": "[label, pairs.jsonl]"},
    "ppo": {"data": "prompts.txt", "steps": 6, "episodes": 8, "max_new_tokens": 8, "snapshots": 1, "overlap": True},
    "evaluate": {"data": "prompts.txt", "max_new_tokens": 4, "judge": "null", "snapshots": False},
}
GENERATE = ["generate", "model=model", "max_new_tokens=4", "keep_cut_off=true", "shard_size=1", "wandb=disabled"]


@pytest.fixture(scope="module")
def slurm():
    with two_nodes() as running:
        yield running


def project_on(slurm, folder, **cluster):
    project = Project(folder, slurm.on(), **slurm.variables)
    end_answers_early(folder / "model", 80)
    (folder / "c.yaml").write_text(yaml.safe_dump({"nodes": 2, "cpus_per_node": 1, "memory_gb": 5} | cluster))
    return project


def submit(project, *arguments, out="run", **variables):
    output, _ = project.run("submit", *arguments, "--cluster", "c.yaml", "--out", out, **variables)
    return re.match(r"Submitted job (\d+)", output)[1]


@pytest.fixture(scope="module")
def requeued(slurm, tmp_path_factory):
    """The shipped recipe, pre-empted while it writes data, and told of its time limit while it trains."""
    project = project_on(slurm, tmp_path_factory.mktemp("requeued"), partition="spare", cpus_per_node=4)
    overrides = [
        *("model=model", "audits=none", "trainer.dtype=float32", "rollout.dtype=float32", "rollout.cache_gb=0.01"),
        *(f"stages.{name}.{key}={value}" for name, own in CONSTITUTIONAL.items() for key, value in own.items()),
    ]
    (long_temp := project.folder / ("t" * 150)).mkdir()
    hostile = {"TMPDIR": str(long_temp), "HOME": "/proc/home", "WANDB_API_KEY": SECRET}
    project.job = job = submit(project, "constitutional", *overrides, out=RUN, **hostile)
    project.run_folder = project.folder / RUN
    project.second_submission = project.fail(
        "submit", "constitutional", *overrides, "--cluster", "c.yaml", "--out", RUN
    )

    def reach(stage):
        metrics = project.run_folder / stage / "metrics.jsonl"
        wait_for(lambda: (metrics.exists() and metrics.stat().st_size) or slurm.field(job, "State") == "FAILED")

    reach("revise")
    slurm("sbatch", "--partition=urgent", "--nodes=2", "--exclusive", "--output=/dev/null", "--wrap=true")
    slurm.release(job)
    reach("ppo")
    slurm("scancel", "--batch", "--signal=USR1", job)
    slurm.wait_for_end(job, going=("RUNNING", "COMPLETING"))
    project.between, _ = project.run("status", RUN)
    slurm.release(job)
    project.state = slurm.wait_for_end(job)
    project.log = (project.run_folder / f"logs/job-{job}.log").read_text()
    return project


def test_a_job_finishes_after_a_pre_emption_and_its_time_limit(requeued, slurm):
    assert (requeued.state, slurm.field(requeued.job, "RestartCnt")) == ("COMPLETED", "2"), requeued.log
    assert requeued.log.count("Paused.") == 2 and "Restart" not in requeued.log
    assert re.search(r"ppo: resuming at [1-5]/6", requeued.log)  # Its checkpoints are 10 steps apart.
    assert [line["step"] for line in read_rows(requeued.run_folder / "ppo/metrics.jsonl")] == [1, 2, 3, 4, 5, 6]
    ids = [row["id"] for row in read_rows(requeued.run_folder / "revise/data.jsonl")]
    assert len(set(ids)) == len(ids) > 0
    assert stock(requeued.run_folder / "ppo/model").config.model_type == "llama"


def test_zero_3_ranks_and_rollout_workers_are_on_both_nodes(requeued):
    assert "on n1 (wire, 10.213.0.1), n2 (wire, 10.213.0.2)" in requeued.log
    for rank, node in enumerate(["n1", "n2"]):
        for title in ("trainer", "rollout-worker"):
            assert f" {rank} on {node}, " in (requeued.run_folder / f"logs/{title}-{rank}.log").read_text()
    assert json.loads((requeued.run_folder / "ppo/stage.json").read_text())["settings"]["trainer"]["zero_stage"] == 3
    assert read_rows(requeued.run_folder / "ppo/metrics.jsonl")[0]["logprob_gap"] < 1e-4


def test_a_job_leaves_its_logs_and_no_process_token_key_or_trace_of_a_command_in_its_path(requeued):
    requeued.assert_nothing_left()
    assert (requeued.run_folder / "logs/ray-n2-raylet.out").exists()
    assert [*requeued.run_folder.glob(".job-*"), *requeued.folder.rglob("pwned")] == []
    assert not any(SECRET.encode() in path.read_bytes() for path in requeued.folder.rglob("*") if path.is_file())
    assert len(list(requeued.run_folder.glob("wandb/offline-run-*"))) == len(CONSTITUTIONAL) + 1


def test_a_queued_job_keeps_its_folder_and_status_follows_it(requeued):
    assert re.search(f"Job {requeued.job} .* has ", requeued.second_submission)
    assert re.search(
        r"PENDING.*\nreward +done .*\nppo +stopped at \d/6  reward .*evaluate +waiting", requeued.between, re.S
    )
    assert "Error" not in requeued.between
    output, _ = requeued.run("status", RUN)
    assert "COMPLETED" in output and output.count(" done in ") == 8 and "The model is in" in output


def test_two_jobs_on_a_node_finish_while_a_third_is_cancelled_and_stays_so(slurm, tmp_path):
    project = project_on(slurm, tmp_path, nodes=1, sbatch={"nodelist": "n2"})
    (tmp_path / "many.txt").write_text("".join(f"question {index}\n" for index in range(600)))
    jobs = {
        out: submit(project, *GENERATE, "data=many.txt", f"n={n}", out=out)
        for out, n in {"a": 1, "b": 1, "c": 64}.items()
    }
    for out in jobs:
        project.wait_for_step(None, "generate", 1, out)
    slurm("scancel", jobs["c"])
    assert [slurm.field(jobs[out], "State") for out in "ab"] == ["RUNNING"] * 2
    assert [slurm.wait_for_end(job) for job in jobs.values()] == ["COMPLETED", "COMPLETED", "CANCELLED"]
    assert [len(read_rows(tmp_path / out / "generate/metrics.jsonl")) for out in "ab"] == [600, 600]
    assert (tmp_path / "a/generate/data.jsonl").read_bytes() == (tmp_path / "b/generate/data.jsonl").read_bytes()
    assert "Restart" not in "".join(path.read_text() for path in tmp_path.glob("[ab]/logs/job-*"))
    assert slurm.field(jobs["c"], "RestartCnt") == "0"
    project.assert_nothing_left()


def test_inside_salloc_a_run_takes_its_size_from_the_allocation(slurm, tmp_path):
    project = project_on(slurm, tmp_path, nodes=8)
    allocation = ["salloc", "--nodes=1", "--nodelist=n2", "--cpus-per-task=1", "--mem=3G"]
    output, _ = project.run("run", *GENERATE, "data=prompts.txt", "--cluster=c.yaml", "--out=run", within=allocation)
    assert "The records are in" in output
    assert [path.name for path in tmp_path.glob("run/logs/rollout-*")] == ["rollout-worker-0.log"]
    offered = re.search("InitialConfigResources: (.*)", (tmp_path / "run/logs/ray-n2-raylet.out").read_text())[1]
    assert sum(map(float, re.findall(r"memory: ([\d.e+]+)", offered))) == pytest.approx(3 * 2**30, rel=0.001)
    assert "CPU" not in offered


@pytest.mark.parametrize(
    ("cluster", "cause"),
    [
        ({"setup": ["true", "source absent.sh && true"]}, "Error: the set-up failed by line"),
        ({"interface": "ib9"}, "Error: n2 has no interface 'ib9'. It has lo, wire."),
        (
            {"container": "bash stall.sh", "start_minutes": 0.02},
            "Error: After start_minutes=0.02, only n1 of n[1-2] joined.",
        ),
    ],
)
def test_status_names_the_cause_when_a_job_cannot_start(cluster, cause, slurm, tmp_path):
    project = project_on(slurm, tmp_path, **cluster | {"python": sys.executable})
    (tmp_path / "stall.sh").write_text('[ "$SLURMD_NODENAME" = n2 ] && exec sleep 600; exec "$@"\n')
    job = submit(project, *GENERATE, "data=prompts.txt")
    assert slurm.wait_for_end(job) == "FAILED"
    output, _ = project.run("status", "run")
    assert cause in output and f"run/logs/job-{job}.log" in output


def test_a_job_that_slurm_refuses_is_reported_in_its_words(slurm, tmp_path):
    project = project_on(slurm, tmp_path, partition='no such # "place" \\n')
    errors = project.fail("submit", *GENERATE, "data=prompts.txt", "--cluster=c.yaml")
    assert 'invalid partition specified: no such # "place" \\n' in errors
