"""What this machine offers, and the defaults that follow from it."""

import ctypes
import os

import torch

from charter.training.settings import Dtype, TrainerSettings


def device() -> torch.device:
    """The device of this process. Each worker is shown one GPU at most."""
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def gpus() -> int:
    return torch.cuda.device_count()


def default_workers() -> int:
    return max(gpus(), 1)


def default_dtype() -> Dtype:
    """bfloat16 where the hardware computes in it. Emulating it is slower than float32."""
    if gpus():
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        features = torch.cpu.get_capabilities()
        native = features.get("avx512_bf16", False) or features.get("amx_bf16", False)
    return "bfloat16" if native else "float32"


def torch_dtype(dtype: Dtype | None) -> torch.dtype:
    return getattr(torch, dtype or default_dtype())


def pass_tokens() -> int:
    """Tokens in one forward pass: enough to keep the device busy."""
    return 8192 if gpus() else 1024


def cache_bytes() -> int:
    """Memory for the keys and values of all the engines in one worker."""
    return torch.cuda.mem_get_info()[0] // 2 if gpus() else 2 * 2**30


def complete(settings: TrainerSettings, workers: int) -> TrainerSettings:
    """`settings` for a group of `workers`, with everything that it left to the hardware filled in."""
    dtype = settings.dtype or default_dtype()
    # One worker has nothing to shard, but needs stage 1 to add up bfloat16 gradients in float32.
    stage = 2 if workers > 1 else int(dtype == "bfloat16")
    defaults = {
        "workers": workers,
        "dtype": dtype,
        "micro_batch_tokens": pass_tokens(),
        "zero_stage": max(stage, settings.least_zero_stage),
    }
    return settings.model_copy(update={key: value for key, value in defaults.items() if getattr(settings, key) is None})


def release_memory() -> None:
    """Give freed memory back, so that another process on this device can use it."""
    if gpus():
        torch.cuda.empty_cache()
    elif trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)
