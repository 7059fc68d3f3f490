"""python -m benchmarks [WORKLOAD ...] [--json]"""

import argparse
import json
import os
import sys
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import cast

from benchmarks.speed import made_up
from benchmarks.speed.comparison import Environment, compare
from benchmarks.speed.task import Task
from benchmarks.speed.workloads import GPU_WORKLOADS, OLD_TRL, TRANSFORMERS, TRL, VLLM, WORKLOADS
from charter.data_prep.errors import CharterError
from charter.data_prep.readers.sources import read_source
from charter.data_prep.records import Preference
from charter.data_prep.settings import Source
from charter.launch.inputs import find_model
from charter.launch.privacy import LOOPBACK_ONLY, keep_quiet
from charter.training.hardware import default_dtype, gpus

_PAIRS_A_REPEAT, _GPU_SCALE = 96, 16
_LOCAL_COPY = Path(__file__).resolve().parents[2] / "shared/data/hh-rlhf"
_HOW_TO_GET = {
    TRL: "pip install -c constraints.txt -e '.[dev]'",
    OLD_TRL: "pip install --no-deps --target DIR trl==1.9.2, and pass --old-trl DIR",
    VLLM: "install Charter beside vLLM in another environment, and pass --vllm PYTHON",
}
_LINE = (
    "{workload} on {model}: {ratio}x {peer} ({peer_settings}, {dtype}). "
    "{ours[median]} ({ours[min]} to {ours[max]}) against "
    "{theirs[median]} ({theirs[min]} to {theirs[max]}) {unit}, {ours[peak_gb]} against {theirs[peak_gb]} GB, at "
    "{ours[matmul_share]:.0%} of the matmul rate"
)


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks", description="Time Charter beside its peers.")
    parser.add_argument("workloads", nargs="*", metavar="WORKLOAD", help=f"from: {', '.join(WORKLOADS)}")
    parser.add_argument("--json", action="store_true", help="print a JSON line for each workload and peer")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--model", help="in place of SmolLM2-135M-Instruct; on a GPU, 1B or 8B in place of both")
    parser.add_argument("--scale", type=int, help="multiply the rows of a lap and a step: by 1, or 16 on a GPU")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--data", type=Path, help="a file or folder of pairs, in place of hh-rlhf")
    parser.add_argument("--vllm", metavar="PYTHON", help="the interpreter of an environment that has vLLM")
    parser.add_argument("--old-trl", metavar="DIR", help="a folder that has TRL 1.9.2, for PPO")
    parser.add_argument("--skip", action="append", default=[], metavar="PEER", help="leave out a peer")
    parser.add_argument("--search", action="store_true", help="time all of a peer's settings, and keep its fastest")
    options = parser.parse_args()
    workloads = GPU_WORKLOADS if options.device == "cuda" else WORKLOADS
    if unknown := set(options.workloads) - set(workloads):
        parser.error(f"no workload named {', '.join(unknown)} on {options.device}")
    peers = {TRANSFORMERS: Environment()}
    peers |= {TRL: Environment()} if find_spec("trl") else {}
    peers |= {OLD_TRL: Environment(path=[options.old_trl])} if options.old_trl else {}
    peers |= {VLLM: Environment(options.vllm)} if options.vllm else {}
    peers = {name: place for name, place in peers.items() if name not in options.skip}

    keep_quiet()
    os.environ.update(LOOPBACK_ONLY, VLLM_NO_USAGE_STATS="1", VLLM_HOST_IP="127.0.0.1")
    for model, task in (_gpu_tasks if options.device == "cuda" else _cpu_tasks)(options):
        for name in options.workloads or workloads:
            for missing in workloads[name].peers.keys() - peers.keys() - set(options.skip):
                print(f"{name} is not timed against {missing}. For that, {_HOW_TO_GET[missing]}.", file=sys.stderr)
            if workloads[name].peers.keys() & peers.keys():
                for found in compare(workloads[name], task, peers, options.search or options.device == "cuda"):
                    result = {"workload": name, "model": model, **found}
                    print(json.dumps(result) if options.json else _LINE.format(**result), flush=True)


def _cpu_tasks(options: argparse.Namespace) -> Iterator[tuple[str, Task]]:
    os.environ["CUDA_VISIBLE_DEVICES"] = ""
    model = options.model or "HuggingFaceTB/SmolLM2-135M-Instruct"
    pairs = _pairs(options.data, (scale := options.scale or 1) * options.repeats)
    yield model, Task(find_model(model), pairs, default_dtype(), options.repeats, scale)


def _gpu_tasks(options: argparse.Namespace) -> Iterator[tuple[str, Task]]:
    if not gpus():
        raise CharterError("torch sees no GPU here.")
    if options.model not in (None, *made_up.SHAPES):
        raise CharterError(f"With --device cuda, --model is one of {', '.join(made_up.SHAPES)}.")
    laps = (scale := options.scale or _GPU_SCALE) * options.repeats
    pairs = _pairs(options.data, laps) if options.data else made_up.pairs(_PAIRS_A_REPEAT * laps)
    for size in [options.model] if options.model else made_up.SHAPES:
        with TemporaryDirectory() as scratch:
            model = made_up.write_model(Path(scratch), made_up.SHAPES[size])
            yield size, Task(model, pairs, default_dtype(), options.repeats, scale, lora=size == "8B")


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
