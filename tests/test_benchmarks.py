"""The benchmarks run, on a tiny model. Nothing here asserts a speed."""

import pytest

from benchmarks import comparison, generate, reward
from benchmarks.task import Task, Workload
from charter.data_prep.records import Preference, user


@pytest.mark.usefixtures("trainers")
@pytest.mark.parametrize("workload", [reward.WORKLOAD, generate.WORKLOAD])
def test_both_sides_do_their_work(workload, llama):
    pairs = [Preference(id=str(n), messages=[user(f"q {n}")], responses=("good", "bad"), p_first=1) for n in range(32)]
    task = Task(llama, pairs, "float32")
    assert min(side(task) for side in (workload.ours, next(iter(workload.peer_settings.values())))) > 0


def test_the_ratio_is_of_medians_against_the_peers_fastest_settings(monkeypatch):
    rates = {"ours": iter([9, 6, 1]), "slow": iter([1]), "fast": iter([2, 3, 4])}
    monkeypatch.setattr(comparison, "_run", lambda name, *_: comparison._Run(next(rates[name]), 1))
    workload = Workload("rows/s", None, "peer", {"slow": None, "fast": None})
    result = comparison.compare(workload, Task(None, [], "float32"), repeats=3)
    assert (result["ratio"], result["peer_settings"], result["theirs"]["max"]) == (2, "fast", 4)
