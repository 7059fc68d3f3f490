"""What this machine offers, and the defaults that follow from it."""

import ctypes

import torch

from charter.training import defaults
from charter.training.settings import Dtype, TrainerSettings


def device() -> torch.device:
    """The device of this process. Each worker is shown one GPU at most."""
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def gpus() -> int:
    return torch.cuda.device_count()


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
    return defaults.pass_tokens(gpus() > 0)


def cache_bytes() -> int:
    return defaults.cache_bytes(torch.cuda.mem_get_info()[0] if gpus() else None)


def complete(settings: TrainerSettings, workers: int) -> TrainerSettings:
    """`settings` for a group of `workers`, with everything that it left to the hardware filled in."""
    return defaults.complete(settings, workers, default_dtype(), gpus() > 0)


def release_memory() -> None:
    """Give freed memory back, so that another process on this device can use it."""
    if gpus():
        torch.cuda.empty_cache()
    elif trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)
