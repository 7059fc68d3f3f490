"""python -m benchmarks.wide PAIRS [--rows N] [--model NAME]

Times every stage and command through the command line, on N rows and on ten times as many. The rows are the long
dialogues of PAIRS, a file or folder of preferences.
"""

import argparse
import json
import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from itertools import cycle, islice
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile
from typing import Any

import psutil
import yaml

import charter
from benchmarks.resident import resident_gb

_LONG = range(1000, 1400)
"""Characters in a pair. The range is narrow, so that ten times the rows are ten times the work."""
_ROWS_IN_A_FILE = 1000
"""For each row that a model reads, in the commands that only read data."""

Figures = dict[str, tuple[float, float]]
"""Seconds and peak GB, by name."""


def _recipe(model: str, rows: int) -> dict[str, Any]:
    writes: dict[str, Any] = {"max_new_tokens": 16, "max_drop_share": 1}
    grows = {"count": rows, "max_new_tokens": 48, "min_yield": 0.01}
    stages: dict[str, dict[str, Any]] = {
        "self_instruct": grows,
        "red_team": grows | {"max_topic_tokens": 24},
        "generate": writes | {"n": 2, "keep_cut_off": True},
        "revise": writes | {"rounds": 1, "max_answer_tokens": 16, "max_critique_tokens": 16, "max_new_tokens": 96},
        "self_align": writes | {"max_new_tokens": 80, "min_chars": 1},
        "label": {"min_mass": 0},
        "audit": {"mode": "contrast"},
        "pretrain": {"data": "text.txt", "model": None, "trainer": {"epochs": 4, "batch_size": 2}},
        "sft": {},
        "reward": {"held_out": 0},
        "dpo": {},
        "ppo": {"reward_model": "reward", "episodes": 2, "max_new_tokens": 16, "snapshots": 0, "advantage": "gae"},
        "evaluate": {"compare": {"sft": "sft"}, "max_new_tokens": 16},
    }
    trainer = {"lora": True, "batch_size": 2}
    for name, own in stages.items():
        given: dict[str, Any] = {"model": model} | ({} if "count" in own else {"data": "pairs.jsonl"})
        given |= {"trainer": trainer} if name in ("sft", "reward", "dpo", "ppo") else {}
        stages[name] = {key: value for key, value in (given | own).items() if value is not None}
    return {"audits": "none", "stages": stages}


def _write(folder: Path, pairs: list[dict[str, Any]], model: str, rows: int) -> None:
    def lines(count: int) -> Iterator[str]:
        for number, pair in enumerate(islice(cycle(pairs), count)):
            yield json.dumps({"id": str(number)} | {key: pair[key] for key in ("messages", "responses", "p_first")})

    (folder / "pairs.jsonl").write_text("\n".join(lines(rows)))
    (folder / "many.jsonl").write_text("\n".join(lines(rows * _ROWS_IN_A_FILE)))
    (folder / "text.txt").write_text("\n\n".join(turn["content"] for pair in pairs[:rows] for turn in pair["messages"]))
    (folder / "r.yaml").write_text(yaml.safe_dump(_recipe(model, rows), sort_keys=False))


def _time(folder: Path, command: str) -> tuple[float, dict[str, float]]:
    """Seconds, and the most that its processes held while each stage was the newest."""
    peaks, start = defaultdict[str, float](float), time.perf_counter()
    with TemporaryFile("w+") as errors:
        arguments = [sys.executable, "-m", "charter", *command.split()]
        process = psutil.Popen(arguments, cwd=folder, stdout=subprocess.DEVNULL, stderr=errors)
        while process.poll() is None:
            with suppress(FileNotFoundError):
                newest = max(folder.glob("run/*/stage.json"), key=lambda path: path.stat().st_mtime, default=folder)
                peaks[newest.parent.name] = max(peaks[newest.parent.name], resident_gb(process))
            with suppress(psutil.TimeoutExpired):
                process.wait(0.5 if command.startswith("run") else 0.05)
        if process.wait():
            errors.seek(0)
            raise charter.CharterError(f"charter {command} failed:\n{errors.read()[-2000:]}")
    return time.perf_counter() - start, peaks


def measure(pairs: list[dict[str, Any]], model: str, rows: int) -> Figures:
    on_many = f"sft model={model} data=many.jsonl"
    commands = [
        "--help",
        "init new",
        "data many.jsonl --as preferences",
        *(f"{name} {on_many}" for name in ("check", "fetch")),
        *(f"{name} {on_many} --cluster one-gpu" for name in ("plan", "submit --dry-run")),
        "check r.yaml",
        "run r.yaml --out run",
        "status run",
        "report run",
        "chat run --prompt Hello --max-new-tokens 16",
    ]
    figures: Figures = {}
    with TemporaryDirectory() as scratch:
        _write(folder := Path(scratch), pairs, model, rows)
        for command in commands:
            seconds, peaks = _time(folder, command)
            figures[f"charter {command.replace(on_many, 'sft')}"] = seconds, max(peaks.values(), default=0)
            for name in _recipe(model, rows)["stages"] if command.startswith("run") else ():
                figures[name] = (
                    json.loads((folder / "run" / name / "summary.json").read_text())["seconds"],
                    peaks[name],
                )
    return figures


def long_pairs(source: str) -> list[dict[str, Any]]:
    return [
        pair
        for pair in charter.data(source, read_as="preferences")
        if sum(map(len, [*pair["responses"], *(turn["content"] for turn in pair["messages"])])) in _LONG
    ]


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.wide", description="Time every stage and command.")
    parser.add_argument("pairs", metavar="PAIRS")
    parser.add_argument("--rows", type=int, default=2)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-360M-Instruct")
    options = parser.parse_args()
    pairs = long_pairs(options.pairs)
    small, large = (measure(pairs, options.model, rows) for rows in (options.rows, 10 * options.rows))
    print("| | Seconds | At ten times | Peak GB | At ten times |\n|---|---|---|---|---|")
    for name, (seconds, peak) in small.items():
        print(f"| `{name}` | {seconds:.1f} | {large[name][0]:.1f} | {peak:.1f} | {large[name][1]:.1f} |")


if __name__ == "__main__":
    try:
        main()
    except charter.CharterError as error:
        sys.exit(f"Error: {error}")
