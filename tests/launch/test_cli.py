"""The command, as users run it: real Ray, real DeepSpeed and real offline W&B, on tiny models."""

import json
import signal
import socketserver
import threading
from statistics import fmean

import psutil
import pytest

from tests.project import Project, kill, titled
from tests.tiny import read_rows
from tests.wandb_logs import offline_runs

# The policy learns to say four words, each "good" or "bad". The reward model is taught to count the good ones.
WHOLE_METHOD = """
model: model
rollout: {workers: 2, dtype: float32, cache_gb: 0.05}
trainer: {workers: 2, zero_stage: 3, dtype: float32}
stages:
  teach: {kind: sft, data: chats.jsonl, trainer: {lr: 0.01, epochs: 12}}
  revise: {model: teach, data: prompts.txt, rounds: 2, examples: 0, max_new_tokens: 12, max_drop_share: 1}
  helpful: {kind: generate, model: teach, data: prompts.txt, max_new_tokens: 12, shard_size: 8}
  sft: {model: teach, data: [{source: revise, share: 0.5}, {source: helpful, share: 0.5}]}
  pairs: {kind: generate, model: sft, data: prompts.txt, n: 2, max_new_tokens: 12, shard_size: 8}
  label: {data: pairs, mode: contrast, shard_size: 8}
  reward: {model: sft, data: [label, pairs.jsonl], trainer: {lr: 0.003, epochs: 3}}
  ppo:
    model: sft
    reward_model: reward
    data: prompts.txt
    steps: 12
    episodes: 32
    max_new_tokens: 12
    snapshots: 1
    guard: {stop: false}
    trainer: {lr: 0.002, schedule: constant}
  before: {kind: generate, model: sft, data: prompts.txt, max_new_tokens: 12}
  after: {kind: generate, model: ppo, data: prompts.txt, max_new_tokens: 12}
  evaluate: {model: sft, compare: {RL-CAI: ppo}, data: prompts.txt, judge: label, max_new_tokens: 12, shard_size: 16}
audits: {mode: report, data: {source: pairs.jsonl, limit: 32}}
show: {SL-CAI: before, RL-CAI: after}
"""
SECRET = "0123456789abcdef0123456789abcdef01234567"


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)


@pytest.fixture(scope="module")
def proxy():
    """A loopback proxy that records the first line of each request, and forwards nothing."""

    class Record(socketserver.StreamRequestHandler):
        def handle(self):
            server.requests.append(self.rfile.readline())

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Record) as server:
        server.requests = []
        names = ["http_proxy", "https_proxy", "all_proxy"]
        address = f"http://127.0.0.1:{server.server_address[1]}"
        server.variables = {spelling: address for name in names for spelling in (name, name.upper())}
        server.variables |= {"no_proxy": "", "NO_PROXY": "", "HF_HUB_OFFLINE": "0"}
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture(scope="module")
def finished(tmp_path_factory, proxy):
    project = Project(tmp_path_factory.mktemp("whole"))
    (project.folder / "r.yaml").write_text(WHOLE_METHOD)
    (long_temp := project.folder / ("t" * 120)).mkdir()
    variables = proxy.variables | {"WANDB_API_KEY": SECRET, "TMPDIR": str(long_temp)}
    project.output, _ = project.run("run", "r.yaml", "--out", "run", **variables)
    project.requests = list(proxy.requests)
    return project


def test_ppo_on_two_trainers_and_two_rollout_workers_raises_a_toy_reward(finished):
    steps = read_rows(finished.folder / "run/ppo/metrics.jsonl")
    assert fmean(step["reward"] for step in steps[-3:]) > fmean(step["reward"] for step in steps[:3]) + 0.5
    assert [step["first_ratio"] for step in steps] == pytest.approx([1] * 12, abs=1e-4)
    before, after = (
        fmean(row["samples"][0].count("good") for row in read_rows(finished.folder / "run" / stage / "data.jsonl"))
        for stage in ("before", "after")
    )
    assert after > before + 1


def test_a_run_on_local_files_makes_no_outside_request(finished, proxy):
    assert finished.requests == []
    # The recorder does see a request when there is one.
    finished.start("chat", "nobody/nothing", **proxy.variables).communicate(timeout=200)
    assert any(b"huggingface.co" in request for request in proxy.requests)


def test_a_run_ends_with_answers_and_its_model_and_leaves_no_process(finished):
    assert "question 0\n  [SL-CAI] " in finished.output
    assert f"The model is in {finished.folder / 'run/ppo/model'}" in finished.output
    finished.assert_nothing_left()


def test_the_reward_model_is_audited_and_a_zero_3_snapshot_is_evaluated(finished):
    audit, evaluation = (
        json.loads((finished.folder / "run" / stage / "summary.json").read_text())["results"]
        for stage in ("reward_audit", "evaluate")
    )
    assert (audit["verdict"], audit["overlap"]["same"]) == ("passed", 32)
    assert evaluation["models"] == ["start", "RL-CAI step 6", "RL-CAI"]
    rows = read_rows(finished.folder / "run/evaluate/data.jsonl")
    start, snapshot, _ = (sum(row["samples"][place].count("good") for row in rows) for place in range(3))
    assert snapshot > start
    assert finished.run("report", "run")[0] == f"{finished.folder / 'run/report.html'}\n"


def test_a_summary_says_where_the_time_went(finished):
    summary = json.loads((finished.folder / "run/ppo/summary.json").read_text())
    assert {"loading", "generating", "reading", "training", "weight_transfer", "checkpoints"} <= summary["time"].keys()
    assert sum(summary["time"].values()) == pytest.approx(summary["seconds"], abs=0.1)


def test_two_workers_draw_different_samples_of_one_prompt(finished):
    pairs = read_rows(finished.folder / "run/pairs/data.jsonl")
    assert len({tuple(row["samples"]) for row in pairs}) > 16


def test_wandb_has_one_group_with_a_curve_for_each_stage_and_no_key(finished):
    runs = list(offline_runs(finished.folder / "run"))
    assert len({run.run_group for run, _ in runs}) == 1
    curves = {run.display_name: sum("time" in keys for keys in lines) for run, lines in runs}
    assert curves == {
        path.parent.name: len(read_rows(path)) for path in (finished.folder / "run").glob("*/metrics.jsonl")
    }
    assert not any(SECRET.encode() in path.read_bytes() for path in finished.folder.rglob("*") if path.is_file())


def test_the_same_command_again_does_no_work(finished):
    output, errors = finished.run("run", "r.yaml", "--out", "run")
    assert (output, errors.count("already done"), "starting" in errors) == (finished.output, 13, False)


def test_chat_answers_a_prompt_or_each_line_that_is_typed(finished):
    output, _ = finished.run("chat", "run", "--prompt", "question 1")
    assert set(output.split()) <= {"good", "bad"} and "good" in output
    output, _ = finished.run("chat", "run/ppo/model", "--max-new-tokens", "5", typed="question 1\n\nquestion 2\n")
    assert len(output.splitlines()) == 2


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["sft", "model=model", "data=chats.jsonl", "trainer.lrr=1"], "Unknown key 'lrr'. Did you mean 'lr'?"),
        (["sft", "model=model", "data=[red]nope.jsonl"], "Cannot read the settings"),
        (["sft", "model=model", "data=nope.jsonl"], "'nope.jsonl'"),
        (["reward", "model=model", "data=chats.jsonl"], "chats.jsonl:1: a pair needs two answers"),
    ],
)
def test_a_mistake_gets_a_short_error_and_makes_nothing(project, arguments, cause):
    assert cause in project.fail("run", *arguments)
    assert not (project.folder / "runs").exists()


def start_training(project):
    process = project.start("run", "reward", "model=model", "data=pairs.jsonl", "trainer.epochs=999", "--out", "run")
    project.wait_for_step(process, "reward", 2)
    return process, psutil.Process(process.pid).children(recursive=True)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_to_the_command_leaves_no_process(project, number):
    process, family = start_training(project)
    process.send_signal(number)
    _, errors = process.communicate(timeout=100)
    assert process.returncode != 0 and "Traceback" not in errors
    project.assert_nothing_left(family)
    assert json.loads((project.folder / "run/reward/summary.json").read_text())["status"] == "stopped"


def test_workers_do_not_outlive_a_command_that_is_killed(project):
    """Ray's two agents do: they try for a minute to report the death. So they are stopped here."""
    process, family = start_training(project)
    agents = titled(family, "ray::DashboardAgent", "ray::RuntimeEnvAgent")
    process.kill()
    process.communicate(timeout=100)
    kill(agents)
    project.assert_nothing_left(family)
