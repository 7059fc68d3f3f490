"""Defaults and buffer sizes that follow from the hardware. With no torch here, a plan uses them as a run does."""

import os

from charter.training.settings import Dtype, TrainerSettings

LOGITS_PER_CHUNK = 2**25
REDUCE_BUCKET_ELEMENTS = {"cpu": 2**24, "cuda": 2**27}
TRANSFER_BUCKET_BYTES = 2**27
EXPORT_FILE_BYTES = 5 * 10**9


def allocator(on_gpu: bool) -> dict[str, str]:
    """Variables for a process that computes on a CPU. The user's own come last, and so prevail.

    glibc would hand each large tensor back when it is freed, and fault its pages in for the next. With these it keeps
    them until `hardware.release_memory`, in huge pages, and caches no scraps that would stop free blocks from joining.
    """
    ours = {"mmap_max": 0, "trim_threshold": 2**40, "hugetlb": 1, "tcache_count": 0, "mxfast": 0}
    tunables = [*(f"glibc.malloc.{name}={value}" for name, value in ours.items()), os.environ.get("GLIBC_TUNABLES")]
    return {} if on_gpu else {"GLIBC_TUNABLES": ":".join(filter(None, tunables))}


def pass_tokens(on_gpu: bool) -> int:
    """Tokens in one forward pass: enough to keep the device busy."""
    return 8192 if on_gpu else 768


def cache_bytes(free_on_gpu: int | None) -> int:
    """Memory for the keys and values of all the engines in one worker. None stands for a CPU."""
    return 2 * 2**30 if free_on_gpu is None else free_on_gpu // 2


def vllm_cache_share(beside_trainers: bool, among_models: bool) -> float:
    """The part of what the weights leave of a GPU that vLLM's caches take.

    Their size is fixed at the start, so they must spare room for activations and CUDA graphs, for the weights of
    models that load later, and for trainers, which will grow.
    """
    return 0.25 if beside_trainers else 0.5 if among_models else 0.75


def complete(settings: TrainerSettings, workers: int, dtype: Dtype, on_gpu: bool) -> TrainerSettings:
    """`settings` for a group of `workers` whose hardware prefers `dtype`, with everything left open filled in."""
    dtype = settings.dtype or dtype
    # One worker has nothing to shard, but needs stage 1 to add up bfloat16 gradients in float32.
    stage = 2 if workers > 1 else int(dtype == "bfloat16")
    stage = 0 if settings.optimizer == "lamb" else stage
    defaults = {
        "workers": workers,
        "dtype": dtype,
        "micro_batch_tokens": pass_tokens(on_gpu),
        "zero_stage": max(stage, settings.least_zero_stage),
    }
    return settings.model_copy(update={key: value for key, value in defaults.items() if getattr(settings, key) is None})
