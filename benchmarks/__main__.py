"""python -m benchmarks [WORKLOAD ...] [--json]"""

import argparse
import json
import os
import sys
from importlib.util import find_spec
from pathlib import Path
from typing import cast

from benchmarks.speed.comparison import Environment, compare
from benchmarks.speed.task import Task
from benchmarks.speed.workloads import OLD_TRL, TRANSFORMERS, TRL, VLLM, WORKLOADS
from charter.data_prep.errors import CharterError
from charter.data_prep.readers.sources import read_source
from charter.data_prep.records import Preference
from charter.data_prep.settings import Source
from charter.launch.inputs import find_model
from charter.launch.privacy import LOOPBACK_ONLY, keep_quiet
from charter.training.hardware import default_dtype

_PAIRS_A_REPEAT = 80
_LOCAL_COPY = Path(__file__).resolve().parents[2] / "shared/data/hh-rlhf"
_HOW_TO_GET = {
    TRL: "pip install -c constraints.txt -e '.[dev]'",
    OLD_TRL: "pip install --no-deps --target DIR trl==1.9.2, and pass --old-trl DIR",
    VLLM: "install Charter beside vLLM in another environment, and pass --vllm PYTHON",
}
_LINE = (
    "{workload}: {ratio}x {peer} ({peer_settings}, {dtype}). {ours[median]} ({ours[min]} to {ours[max]}) against "
    "{theirs[median]} ({theirs[min]} to {theirs[max]}) {unit}, {ours[peak_gb]} against {theirs[peak_gb]} GB, at "
    "{ours[matmul_share]:.0%} of the matmul rate"
)


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks", description="Time Charter beside its peers, on the CPU.")
    parser.add_argument("workloads", nargs="*", metavar="WORKLOAD", help=f"from: {', '.join(WORKLOADS)}")
    parser.add_argument("--json", action="store_true", help="print a JSON line for each workload and peer")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--data", type=Path, help="a file or folder of pairs, in place of hh-rlhf")
    parser.add_argument("--vllm", metavar="PYTHON", help="the interpreter of an environment that has vLLM")
    parser.add_argument("--old-trl", metavar="DIR", help="a folder that has TRL 1.9.2, for PPO")
    parser.add_argument("--skip", action="append", default=[], metavar="PEER", help="leave out a peer")
    parser.add_argument("--search", action="store_true", help="time all of a peer's settings, and keep its fastest")
    options = parser.parse_args()
    if unknown := set(options.workloads) - set(WORKLOADS):
        parser.error(f"no workload named {', '.join(unknown)}")
    peers = {TRANSFORMERS: Environment()}
    peers |= {TRL: Environment()} if find_spec("trl") else {}
    peers |= {OLD_TRL: Environment(path=[options.old_trl])} if options.old_trl else {}
    peers |= {VLLM: Environment(options.vllm)} if options.vllm else {}
    peers = {name: place for name, place in peers.items() if name not in options.skip}

    keep_quiet()
    os.environ.update(LOOPBACK_ONLY, CUDA_VISIBLE_DEVICES="", VLLM_NO_USAGE_STATS="1", VLLM_HOST_IP="127.0.0.1")
    task = Task(find_model(options.model), _pairs(options.data, options.repeats), default_dtype(), options.repeats)
    for name in options.workloads or WORKLOADS:
        for missing in WORKLOADS[name].peers.keys() - peers.keys() - set(options.skip):
            print(f"{name} is not timed against {missing}. For that, {_HOW_TO_GET[missing]}.", file=sys.stderr)
        if WORKLOADS[name].peers.keys() & peers.keys():
            for found in compare(WORKLOADS[name], task, peers, options.search):
                result = {"workload": name, **found}
                print(json.dumps(result) if options.json else _LINE.format(**result), flush=True)


def _pairs(path: Path | None, repeats: int) -> list[Preference]:
    if path is None and _LOCAL_COPY.exists():
        path = _LOCAL_COPY
    source = Source(source=str(path), limit=_PAIRS_A_REPEAT * repeats)
    if path is None:
        source = source.model_copy(update={"source": "Anthropic/hh-rlhf", "data_dir": "harmless-base", "split": "test"})
    return cast(list[Preference], list(read_source(source, path, "preferences").records))


if __name__ == "__main__":
    try:
        main()
    except CharterError as error:
        sys.exit(f"Error: {error}")
