"""python -m benchmarks [WORKLOAD ...] [--json]"""

import argparse
import importlib
import json
import os
import sys
from importlib.util import find_spec
from pathlib import Path
from typing import cast

from benchmarks.comparison import compare
from benchmarks.task import Task
from charter.data_prep.errors import CharterError
from charter.data_prep.readers.sources import read_source
from charter.data_prep.records import Preference
from charter.data_prep.settings import Source
from charter.launch.inputs import find_model
from charter.launch.privacy import LOOPBACK_ONLY, keep_quiet
from charter.training.hardware import default_dtype

WORKLOADS = ("reward", "generate")
_PAIRS = 64
_LOCAL_COPY = Path(__file__).resolve().parents[2] / "shared/data/hh-rlhf"


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks", description="Time Charter beside its peers, on the CPU.")
    parser.add_argument("workloads", nargs="*", metavar="WORKLOAD", help=f"from: {', '.join(WORKLOADS)}")
    parser.add_argument("--json", action="store_true", help="print a JSON line for each workload")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--data", type=Path, help="a file or folder of pairs, in place of hh-rlhf")
    options = parser.parse_args()
    if unknown := set(options.workloads) - set(WORKLOADS):
        parser.error(f"no workload named {', '.join(unknown)}")
    if "reward" in (options.workloads or WORKLOADS) and not find_spec("trl"):
        parser.error("TRL is not installed. Install the peers with: pip install -c constraints.txt -e '.[dev]'")

    keep_quiet()
    os.environ.update(LOOPBACK_ONLY, CUDA_VISIBLE_DEVICES="")
    task = Task(find_model(options.model), _pairs(options.data), default_dtype())
    for name in options.workloads or WORKLOADS:
        workload = importlib.import_module(f"benchmarks.{name}").WORKLOAD
        result = {"workload": name, **compare(workload, task, options.repeats)}
        line = "{workload}: {ratio}x {peer} ({ours[median]} against {theirs[median]} {unit}; {peer_settings}, {dtype})"
        print(json.dumps(result) if options.json else line.format(**result), flush=True)


def _pairs(path: Path | None) -> list[Preference]:
    if path is None and _LOCAL_COPY.exists():
        path = _LOCAL_COPY
    source = Source(source=str(path), limit=_PAIRS)
    if path is None:
        source = Source(source="Anthropic/hh-rlhf", data_dir="harmless-base", split="test", limit=_PAIRS)
    return cast(list[Preference], read_source(source, path, "preferences").records)


if __name__ == "__main__":
    try:
        main()
    except CharterError as error:
        sys.exit(f"Error: {error}")
