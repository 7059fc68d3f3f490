"""Timing the sides of a workload in turn, each in a process of its own."""

import os
import pickle
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any

import psutil
import torch

from benchmarks.resident import resident_gb
from benchmarks.speed.arithmetic import counting, matmul_rate
from benchmarks.speed.task import Lap, Side, Task, Workload
from charter.data_prep.errors import CharterError
from charter.training import defaults, hardware

_ROOT = Path(__file__).resolve().parents[2]


@dataclass(frozen=True)
class Environment:
    """Where a peer is installed: its interpreter, or a folder to import from first."""

    python: str = sys.executable
    path: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Run:
    laps: list[Lap]
    peak_gb: float
    matmul_share: float | None = None

    @property
    def rate(self) -> float:
        return median(lap.units / lap.seconds for lap in self.laps)

    def summary(self) -> dict[str, float]:
        rates = [lap.units / lap.seconds for lap in self.laps]
        figures = {"median": self.rate, "min": min(rates), "max": max(rates), "peak_gb": self.peak_gb}
        return {name: float(f"{value:.3g}") for name, value in figures.items()}


def compare(workload: Workload, task: Task, peers: Mapping[str, Environment], search: bool) -> Iterator[dict[str, Any]]:
    """A result for each of the workload's peers that is among `peers`. `search` times all its settings."""
    ours = run("ours", workload.ours, task, Environment(), count=True)
    for peer, settings in workload.peers.items():
        if peer in peers:
            runs: dict[str, Run] = {}
            for name in (tried := list(settings)[: None if search else 1]):
                try:
                    runs[name] = run(f"{peer}, {name}", settings[name], task, peers[peer])
                except CharterError as error:  # Such as a batch that does not fit.
                    if not runs and name == tried[-1]:
                        raise
                    print(error, file=sys.stderr)
            best, theirs = max(runs.items(), key=lambda item: item[1].rate)
            yield {
                "peer": peer,
                "ratio": round(ours.rate / theirs.rate, 2),
                "unit": workload.unit,
                "ours": ours.summary() | {"matmul_share": ours.matmul_share},
                "theirs": theirs.summary(),
                "peer_settings": best,
                "dtype": task.dtype,
            }


def run(title: str, side: Side, task: Task, environment: Environment, count: bool = False) -> Run:
    with TemporaryDirectory() as scratch:
        (note := Path(scratch, "note")).write_bytes(pickle.dumps((side, task, count)))
        variables = os.environ | {"PYTHONPATH": os.pathsep.join([*environment.path, str(_ROOT)])}
        variables |= defaults.allocator(hardware.gpus() > 0)  # Peers get what Charter gives its own workers.
        command = [environment.python, "-c", f"from {__name__} import _serve; _serve()", str(note)]
        with (log := Path(scratch, "log")).open("wb") as output:
            process, peak = psutil.Popen(command, env=variables, stdout=output, stderr=subprocess.STDOUT), 0.0
        while process.poll() is None:
            peak = max(peak, resident_gb(process))
            time.sleep(0.25)
        if process.returncode:
            raise CharterError(f"{title} failed:\n{log.read_text(errors='replace')[-3000:]}")
        laps, share, peak_on_gpu = pickle.loads(note.read_bytes())
    result = Run(laps, peak_on_gpu / 1e9 or peak, share)
    print(f"Timed {title}: {result.rate:.3g} a second", file=sys.stderr)
    return result


def _serve() -> None:
    note = Path(sys.argv[1])
    side, task, count = pickle.loads(note.read_bytes())
    with counting(task) if count else nullcontext() as operations:
        laps = side(task)
    share, peak = None, torch.cuda.max_memory_allocated() if hardware.gpus() else 0
    if operations:
        for_each_unit = operations() / sum(lap.units for lap in laps)
        share = round(for_each_unit * Run(laps, 0).rate / matmul_rate(task.dtype), 2)
    note.write_bytes(pickle.dumps((laps, share, peak)))
