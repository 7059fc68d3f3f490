"""python -m benchmarks.memory [CASE ...] [--model NAME] [--random]

Runs real stages in fresh worker processes, and prints what `charter plan` predicts beside what they used. On a CPU
that is a process's peak resident memory. On a GPU it is torch's peak allocation; that path has never been run.
"""

import argparse
import json
import random
import resource
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, redirect_stdout
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from transformers import Qwen2Config

from benchmarks.speed.made_up import write_random
from benchmarks.speed.training import write_scorer
from charter.data_prep.errors import CharterError
from charter.data_prep.readers.sources import read_source
from charter.data_prep.settings import GenerateSettings
from charter.data_prep.stages.generate import generate
from charter.launch.cluster.layout import lay_out
from charter.launch.cluster.settings import Cluster
from charter.launch.inputs import find_model
from charter.launch.plan import plan
from charter.launch.privacy import keep_quiet
from charter.launch.recipe import Recipe, load_recipe
from charter.launch.runtime.groups import Runtime
from charter.training import hardware
from charter.training.models.folder import ModelFolder
from charter.training.settings import PpoSettings, RewardSettings, SftSettings
from charter.training.stages.loop import Workspace
from charter.training.stages.ppo.stage import ppo
from charter.training.stages.reward import reward
from charter.training.stages.sft import sft
from charter.training.stages.shards import Shards

CASES = {
    "sft-float32": "sft trainer.dtype=float32",
    "sft-bfloat16": "sft",
    "sft-lora": "sft trainer.lora=true",
    "sft-checkpointing": "sft trainer.gradient_checkpointing=true",
    "sft-zero2": "sft trainer.workers=2 trainer.zero_stage=2",
    "sft-zero3": "sft trainer.workers=2 trainer.zero_stage=3",
    "reward": "reward held_out=0 max_length=128",
    "ppo": "ppo steps=2 episodes=8 max_new_tokens=16 max_length=128 trainer.batch_size=8 snapshots=0",
    "generate-float32": "generate rollout.dtype=float32",
    "generate-bfloat16": "generate",
}
_SAMPLING = "max_new_tokens=16 keep_cut_off=true max_drop_share=1 rollout.dtype=bfloat16 rollout.cache_gb=0.25"
_TRAINING = "max_length=256 trainer.dtype=bfloat16 trainer.micro_batch_tokens=512 trainer.batch_size=8"
# A plan is sized for full passes and a full cache, so these rows come close to each stage's limit.
_ROWS_AND_WORDS = {"sft": (16, 215), "reward": (16, 85), "ppo": (16, 75), "generate": (96, 100)}
_WORDS = ("the", "of", "water", "house", "green", "run", "small", "day", "and", "tree", "light", "old")


class _Silent:
    """A journal that keeps nothing."""

    pausing = False

    def begin(self, done: int, total: int) -> None: ...

    def log(self, step: int, metrics: Mapping[str, float]) -> None: ...


def measure(case: str, model: Path) -> Iterator[tuple[str, float, float]]:
    """(what was measured, GB predicted, GB used), for each kind of worker and for the disk."""
    kind, *own = CASES[case].split()
    with TemporaryDirectory() as name:
        scratch = Path(name)
        given = [f"model={model}", f"data={_data(kind, scratch)}", "audits=none"]
        given += (_SAMPLING if kind == "generate" else _TRAINING).split()
        given += [f"reward_model={write_scorer(model, scratch)}"] if kind == "ppo" else []
        recipe = load_recipe(kind, [*given, *own])
        (stage,) = plan(recipe, Cluster(gpus_per_node=hardware.gpus())).stages
        if stage.memory is None or stage.placement is None:
            raise CharterError(stage.problems[0])
        used = _run(recipe, scratch)
        predicted = {"trainer": stage.memory.trainer_gb, "rollout worker": stage.memory.rollout_gb}
        if stage.placement.trainers:
            predicted["disk"] = stage.memory.disk_gb
            used["disk"] = sum(path.stat().st_size for path in (scratch / "out").rglob("*")) / 2**30
        yield from ((what, predicted[what], gb) for what, gb in used.items())


def _run(recipe: Recipe, scratch: Path) -> dict[str, float]:
    (stage,) = recipe.stages.values()
    records: Sequence[Any] = read_source(stage.data[0], Path(stage.data[0].source), stage.shape).records
    paths = {name: Path(name) for name in stage.models().values()}
    with closing(Runtime(scratch, restarts=0)) as runtime:
        groups: Any = runtime.groups(lay_out(stage, False, recipe.rollout, runtime.cluster, 0))
        trainers, pool = groups
        workspace = Workspace(scratch / "out", {n: ModelFolder(p) for n, p in paths.items()}, trainers, _Silent())
        match stage:
            case SftSettings():
                sft(records, stage, workspace)
            case RewardSettings():
                reward(records, stage, workspace)
            case PpoSettings():
                ppo(records, stage, workspace, pool, recipe.rollout)
            case GenerateSettings():
                shards = Shards(stage, workspace.folder, pool, recipe.rollout, workspace.journal)
                shards.write_data(partial(generate, settings=stage), records, paths)
        named = {"trainer": trainers, "rollout worker": pool}
        return {what: max(group.each(_peak_gb)) for what, group in named.items() if group}


def _peak_gb(_: object) -> float:
    if hardware.gpus():
        return torch.cuda.max_memory_allocated() / 2**30
    if sys.platform == "darwin":
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**30
    # On Linux, ru_maxrss would start from the parent's peak.
    return int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]) / 2**20


def _data(kind: str, scratch: Path) -> Path:
    """Random words, so that rows share no prefix."""
    rng, (count, words) = random.Random(0), _ROWS_AND_WORDS[kind]
    long = {"sft": ["response"], "reward": ["chosen", "rejected"]}.get(kind, ["prompt"])
    rows = [
        {"prompt": f"Row {row}"} | {key: " ".join(rng.choices(_WORDS, k=words)) for key in long} for row in range(count)
    ]
    (path := scratch / "data.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def _random_model(like: Path, folder: Path) -> Path:
    """Unlike SmolLM2 in all but its tokenizer: another family, shallow and wide, untied, with no grouped keys."""
    source = ModelFolder(like)
    sizes = {"num_hidden_layers": 4, "hidden_size": 768, "intermediate_size": 3072}
    heads = {"num_attention_heads": 12, "num_key_value_heads": 12}
    config = Qwen2Config(vocab_size=source.config.vocab_size, tie_word_embeddings=False, **sizes, **heads)
    with redirect_stdout(sys.stderr):
        return write_random(folder, config, source.chat.tokenizer)


def _report(case: str, model: Path) -> None:
    try:
        with redirect_stdout(sys.stderr):  # Where DeepSpeed's notices belong.
            results = list(measure(case, model))
    except CharterError as error:  # Such as two ranks on one GPU.
        print(f"{case} did not run: {error}", file=sys.stderr)
        return
    for what, predicted, used in results:
        print(f"| `{case}` | {what} | {predicted:.2f} | {used:.2f} | {predicted / used - 1:+.0%} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.memory", description="Check the plan's memory model.")
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"from: {', '.join(CASES)}")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--random", action="store_true", help="use a random model of another shape")
    options = parser.parse_args()
    if unknown := set(options.cases) - set(CASES):
        parser.error(f"no case named {', '.join(unknown)}")
    keep_quiet()
    print("| Case | Of | Predicted GB | Measured GB | Error |\n|---|---|---|---|---|")
    with TemporaryDirectory() as scratch:
        model = find_model(options.model)
        model = _random_model(model, Path(scratch)) if options.random else model
        for case in options.cases or CASES:
            _report(case, model)


if __name__ == "__main__":
    main()
