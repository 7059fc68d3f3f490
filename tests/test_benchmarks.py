"""The benchmarks run, on a tiny model. Nothing here asserts a speed."""

from dataclasses import replace
from functools import partial

import pytest

from benchmarks.speed import comparison, data_stages, made_up
from benchmarks.speed.arithmetic import counting
from benchmarks.speed.comparison import Environment, Run
from benchmarks.speed.peer_engines import Generate, peer
from benchmarks.speed.task import Lap, Task, Workload
from benchmarks.speed.workloads import GPU_WORKLOADS, TRANSFORMERS, TRL, WORKLOADS
from charter.data_prep.generator import Question
from charter.data_prep.records import Preference, user
from tests.tiny import make_model

PAIRS = [Preference(id=str(n), messages=[user(f"q {n}")], responses=("good", "bad"), p_first=1) for n in range(32)]


@pytest.fixture(scope="module")
def task(tmp_path_factory):
    return Task(make_model(tmp_path_factory.mktemp("long"), max_position_embeddings=8192), PAIRS, "float32", 2)


@pytest.mark.usefixtures("trainers")
@pytest.mark.parametrize("name", WORKLOADS)
def test_each_side_does_its_work_once_for_each_repeat(name, task, monkeypatch):
    if work := data_stages.WORK.get(name):
        monkeypatch.setitem(
            data_stages.WORK, name, replace(work, rows=2, settings=work.settings | {"max_new_tokens": 4})
        )
    peers = [
        next(iter(settings.values())) for own, settings in WORKLOADS[name].peers.items() if own in (TRL, TRANSFORMERS)
    ]
    for side in (WORKLOADS[name].ours, *peers):
        assert [lap.units > 0 and lap.seconds > 0 for lap in side(task)] == [True, True]


@pytest.mark.usefixtures("trainers")
@pytest.mark.parametrize(("name", "lora"), [("sft", False), ("reward", True), ("generate", False)])
def test_the_gpus_workloads_run_on_a_made_up_model_and_count_their_arithmetic(name, lora, tmp_path, monkeypatch):
    monkeypatch.setitem(data_stages.WORK, "generate", replace(data_stages.WORK["generate"], rows=1))
    small = {"num_hidden_layers": 1, "hidden_size": 64, "intermediate_size": 16, "vocab_size": 9000}
    model = made_up.write_model(tmp_path, made_up.SHAPES["8B"] | small)
    task = Task(model, made_up.pairs(32), "float32", 1, scale=2, lora=lora)
    with counting(task) as operations:
        (ours,) = GPU_WORKLOADS[name].ours(task)
    (theirs,) = next(iter(GPU_WORKLOADS[name].peers[TRANSFORMERS].values()))(task)
    assert ours.units == theirs.units == {"sft": 32, "reward": 32, "generate": 4 * 64}[name]
    assert operations() > 2 * ours.units * 64 * 64


def test_the_peers_shared_prefix_changes_no_verdict(task):
    questions = [Question([user(f"the cat sat {'on ' * n}")], ["A", "B"], "The better response is (") for n in range(3)]
    ours, theirs = (
        make(task).score(questions) for make in (data_stages.native, partial(peer, engine=Generate, batch=2))
    )
    assert [*map(partial(pytest.approx, abs=1e-4), theirs)] == ours


def test_the_ratio_is_of_medians_against_the_peers_fastest_settings(monkeypatch, task):
    rates = {"ours": [9, 6, 1], "peer, slow": [1], "peer, fast": [2, 3, 4]}
    monkeypatch.setattr(comparison, "run", lambda title, *_, **__: Run([Lap(rate, 1) for rate in rates[title]], 1))
    workload = Workload("rows/s", None, {"peer": {"slow": None, "fast": None}, "absent": {}})
    (result,) = comparison.compare(workload, task, {"peer": Environment()}, search=True)
    assert (result["ratio"], result["peer_settings"], result["theirs"]["max"]) == (2, "fast", 4)
