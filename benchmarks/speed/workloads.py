"""Each workload, with its peers and the settings that they are tried at."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from importlib import import_module
from typing import Any

from benchmarks.speed import padded_training, training
from benchmarks.speed.data_stages import native, run_stage
from benchmarks.speed.peer_engines import Generate, GenerateBatch, Vllm, peer
from benchmarks.speed.task import Lap, Side, Task, Workload

TRL, OLD_TRL, VLLM, TRANSFORMERS = "trl", "trl 1.9.2", "vllm", "transformers"


def _trl_side(task: Task, name: str, **settings: Any) -> list[Lap]:
    """Imported late, since vLLM's environment has no TRL or datasets."""
    return getattr(import_module("benchmarks.speed.trl_training"), name)(task, **settings)


def _trl(name: str, *sizes: int, **variants: dict[str, Any]) -> dict[str, Side]:
    settings = variants | {f"micro-batch {size}": {"micro_batch": size} for size in sizes}
    return {title: partial(_trl_side, name=name, **own) for title, own in settings.items()}


def _stage(name: str, make: Callable[..., Any], **settings: Any) -> Side:
    return partial(run_stage, name=name, engine=partial(make, **settings))


def _data(name: str, unit: str, *batches: int) -> Workload:
    on = partial(_stage, name)
    stock = {f"generate, batch {size}": on(peer, engine=Generate, batch=size) for size in batches}
    if name != "label":
        stock["generate_batch"] = on(peer, engine=GenerateBatch, page_size=32, num_blocks=2048, max_batch_tokens=512)
    return Workload(unit, on(native), {VLLM: {"compiled": on(peer, engine=Vllm)}, TRANSFORMERS: stock})


_COMPILED, _PACKED = {"micro_batch": 1, "compiled": True}, {"micro_batch": 4, "padding_free": True}
WORKLOADS = {
    "reward": Workload("pairs/s", training.our_reward, {TRL: _trl("reward", 1, 2, compiled=_COMPILED)}),
    "dpo": Workload("pairs/s", training.our_dpo, {TRL: _trl("dpo", 1, 2, compiled=_COMPILED)}),
    "sft": Workload("rows/s", training.our_sft, {TRL: _trl("sft", 1, 2, compiled=_COMPILED, packed=_PACKED)}),
    "ppo": Workload("episodes/s", training.our_ppo, {OLD_TRL: _trl("ppo", 2, 1)}),
    "grpo": Workload("episodes/s", training.our_grpo, {TRL: _trl("grpo", 1, 4)}),
    "self_align": _data("self_align", "tokens/s", 64),
    "revise": _data("revise", "tokens/s", 64),
    "label": _data("label", "pairs/s", 4),
    "generate": _data("generate", "tokens/s", 64, 128),
}


def _on_gpu(name: str) -> Workload:
    """Against transformers alone."""
    settings: dict[str, Side]
    if loop := getattr(padded_training, name, None):
        settings = {f"padded, micro-batch {size}": partial(loop, micro_batch=size) for size in (4, 16, 32, 64)}
    else:
        settings = {
            "generate_batch": _stage(name, peer, engine=GenerateBatch),
            "generate_batch, CUDA graphs": _stage(name, peer, engine=GenerateBatch, use_cuda_graph=True),
        }
    return replace(WORKLOADS[name], peers={TRANSFORMERS: settings})


GPU_WORKLOADS = {name: _on_gpu(name) for name in ("sft", "reward", "self_align", "generate")}
