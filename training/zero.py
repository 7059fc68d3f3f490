"""The one module that uses DeepSpeed: a network trained under ZeRO stage 0, 1, 2 or 3."""

import os
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from charter.training import hardware
from charter.training.models.networks import Network
from charter.training.settings import TrainerSettings

os.environ.setdefault("DS_ACCELERATOR", hardware.device().type)

import deepspeed

_BUCKET_ELEMENTS = {"cpu": 2**24, "cuda": 2**27}


def join_group(rank: int, size: int, rendezvous: str) -> None:
    """Form the process group, over NCCL on GPUs and gloo on CPUs. `rendezvous` is a torch `init_method`."""
    os.environ.update(RANK=str(rank), WORLD_SIZE=str(size), LOCAL_RANK="0")
    # On a CPU, DeepSpeed would otherwise spend over a minute compiling an optional shared-memory op.
    deepspeed.ops.__compatible_ops__ = {}
    deepspeed.init_distributed(
        "nccl" if hardware.gpus() else "gloo",
        auto_mpi_discovery=False,
        init_method=rendezvous,
        rank=rank,
        world_size=size,
        verbose=False,
    )


class ZeroEngine:
    """Gradients add up over micro-batches and over ranks, until `step`."""

    def __init__(self, network: Network, settings: TrainerSettings) -> None:
        if settings.gradient_checkpointing:
            network.model.gradient_checkpointing_enable({"use_reentrant": False})
        trained = [parameter for parameter in network.to(hardware.device()).parameters() if parameter.requires_grad]
        groups = [
            {"params": [p for p in trained if p.ndim > 1], "weight_decay": settings.weight_decay},
            {"params": [p for p in trained if p.ndim == 1], "weight_decay": 0},
        ]
        optimizer = torch.optim.AdamW(groups, settings.lr, settings.betas, settings.eps, fused=True)
        self.forward, *_ = deepspeed.initialize(model=network.train(), optimizer=optimizer, config=_config(settings))
        """DeepSpeed's engine, which is called like the network."""
        if settings.zero_stage == 0 and self.forward.world_size == 1:
            self.forward.enable_backward_allreduce = False  # It would copy every gradient twice, to no effect.

    def backward(self, loss: Tensor) -> None:
        self.forward.backward(loss * self.forward.world_size)  # DeepSpeed averages over ranks.

    def step(self, lr: float) -> float:
        """Update the weights, and return the gradient's norm before clipping."""
        for group in self.forward.optimizer.param_groups:
            group["lr"] = lr
        self.forward.step()
        return float(self.forward.get_global_grad_norm())

    def save(self, folder: Path, name: str) -> None:
        self.forward.save_checkpoint(str(folder), tag=name, save_latest=False, exclude_frozen_parameters=True)

    def restore(self, folder: Path, name: str) -> None:
        frozen = any(not parameter.requires_grad for parameter in self.forward.module.parameters())
        loaded, _ = self.forward.load_checkpoint(str(folder), tag=name, load_module_strict=not frozen)
        if loaded is None:
            raise FileNotFoundError(f"The checkpoint {folder / name} is incomplete.")

    def close(self) -> None:
        self.forward.destroy()


def gathered(parameters: list[nn.Parameter]) -> AbstractContextManager[object]:
    return deepspeed.zero.GatheredParameters(parameters)


def _config(settings: TrainerSettings) -> dict[str, Any]:
    on_gpu = bool(hardware.gpus())
    bucket = _BUCKET_ELEMENTS[hardware.device().type]
    zero: dict[str, Any] = {"stage": settings.zero_stage, "reduce_bucket_size": bucket, "overlap_comm": False}
    if settings.offload != "none":
        zero["offload_optimizer"] = {"device": "cpu", "pin_memory": on_gpu}
    if settings.offload == "all":
        zero["offload_param"] = {"device": "cpu", "pin_memory": on_gpu}
    return {
        "train_micro_batch_size_per_gpu": 1,  # Only DeepSpeed's own bookkeeping reads this.
        "managed_gradient_accumulation": False,
        "gradient_clipping": settings.max_grad_norm,
        "bf16": {"enabled": settings.dtype == "bfloat16"},
        # Stage 0 can add up gradients only in the model's own type.
        "data_types": {"grad_accum_dtype": "fp32"} if settings.zero_stage else {},
        "zero_optimization": zero,
        "zero_force_ds_cpu_optimizer": False,
    }
