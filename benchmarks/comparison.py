"""Timing the two sides of a workload in turn, each run in a process of its own."""

import os
import resource
import sys
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from statistics import median
from typing import Any, NamedTuple

from benchmarks.task import Side, Task, Workload


class _Run(NamedTuple):
    rate: float
    peak_gb: float


def compare(workload: Workload, task: Task, repeats: int) -> dict[str, Any]:
    trials = {name: _run(name, side, task) for name, side in workload.peer_settings.items()}
    best = max(trials, key=lambda name: trials[name].rate)
    ours, theirs = [_run("ours", workload.ours, task)], [trials[best]]
    for _ in range(repeats - 1):
        theirs.append(_run(best, workload.peer_settings[best], task))
        ours.append(_run("ours", workload.ours, task))
    return {
        "peer": workload.peer,
        "ratio": round(median(run.rate for run in ours) / median(run.rate for run in theirs), 2),
        "unit": workload.unit,
        "ours": _summary(ours),
        "theirs": _summary(theirs),
        "peer_settings": best,
        "dtype": task.dtype,
    }


def _run(name: str, side: Side, task: Task) -> _Run:
    with ProcessPoolExecutor(1, get_context("spawn")) as process:
        run = process.submit(_measure, side, task).result()
    print(f"Timed {name}: {run.rate:.2f} a second", file=sys.stderr)
    return run


def _measure(side: Side, task: Task) -> _Run:
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # Standard output is for the results alone.
    rate = side(task)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return _Run(rate, peak / 1e9)


def _summary(runs: list[_Run]) -> dict[str, float]:
    rates = [run.rate for run in runs]
    figures = {"median": median(rates), "min": min(rates), "max": max(rates), "peak_gb": max(r.peak_gb for r in runs)}
    return {name: round(value, 2) for name, value in figures.items()}
