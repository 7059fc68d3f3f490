"""The one module that uses DeepSpeed: a network trained under ZeRO stage 0, 1, 2 or 3."""

import math
import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from datetime import timedelta
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from transformers.integrations.deepspeed import HfDeepSpeedConfig, unset_hf_deepspeed_config

from charter.training import hardware
from charter.training.defaults import REDUCE_BUCKET_ELEMENTS
from charter.training.models.networks import FILLER, Network
from charter.training.resharding import MASTER, MOMENTS, SavedOptimizer
from charter.training.settings import TrainerSettings

os.environ.setdefault("DS_ACCELERATOR", hardware.device().type)

import deepspeed
from deepspeed.runtime.bf16_optimizer import BF16_Optimizer

_COLLECTIVE_DEADLINE = timedelta(minutes=30)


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
        timeout=_COLLECTIVE_DEADLINE,
        verbose=False,
    )


@contextmanager
def loading(settings: TrainerSettings) -> Iterator[None]:
    """At stage 3, transformers shards each layer as it is built, and the first rank hands out the weights."""
    held_weakly = HfDeepSpeedConfig(_config(settings))
    try:
        yield
    finally:
        unset_hf_deepspeed_config()
        del held_weakly


class FrozenEngine:
    """A network that is only read. At stage 3 it is sharded, and every rank must make the same passes."""

    def __init__(self, network: Network, settings: TrainerSettings) -> None:
        self.forward: Any = network.requires_grad_(False).to(hardware.device())
        if settings.zero_stage == 3:
            config = _config(settings)
            config["zero_optimization"].pop("offload_optimizer", None)
            self.forward, *_ = deepspeed.initialize(model=network, config=config)

    def close(self) -> None:
        if isinstance(self.forward, deepspeed.DeepSpeedEngine):
            self.forward.destroy()


class ZeroEngine:
    """Gradients add up over micro-batches and over ranks, until `step`."""

    def __init__(self, network: Network, settings: TrainerSettings) -> None:
        if settings.gradient_checkpointing:
            network.model.gradient_checkpointing_enable({"use_reentrant": False})
        trained = {name: p for name, p in network.to(hardware.device()).named_parameters() if p.requires_grad}
        matrices = {name: p for name, p in trained.items() if len(_shape(p)) > 1}
        groups = [
            {"params": list(matrices.values()), "weight_decay": settings.weight_decay},
            {"params": [p for name, p in trained.items() if name not in matrices], "weight_decay": 0},
        ]
        self._trained, self._stage = matrices | trained, settings.zero_stage
        self._adam = _optimizer(groups, settings)
        self.forward, *_ = deepspeed.initialize(model=network.train(), optimizer=self._adam, config=_config(settings))
        """DeepSpeed's engine, which is called like the network."""
        # These two only average their gradients, which for one rank copies each twice to no effect.
        if self.forward.world_size == 1 and (self._stage == 0 or isinstance(self.forward.optimizer, BF16_Optimizer)):
            self.forward.enable_backward_allreduce = False

    def backward(self, loss: Tensor) -> None:
        self.forward.backward(loss * self.forward.world_size)  # DeepSpeed averages over ranks.

    def idle(self) -> None:
        """A pass that adds no gradient, for a rank that has no work when the others do."""
        self.backward(self.forward(FILLER).values.sum() * 0)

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

    def reshard(self, folder: Path, name: str) -> None:
        """Restore a checkpoint that was written by other ranks, or under another ZeRO stage."""
        saved = SavedOptimizer(folder / name, list(self._trained))
        self._fill(saved, MASTER)
        # A step of size 0 copies the masters into the model, and makes the optimiser allocate its state.
        self.idle()
        self.step(0)
        for key in MOMENTS:
            self._fill(saved, key)
        for state in (*self._adam.state.values(), *self._adam.param_groups):
            if "step" in state:  # AdamW counts in a tensor for each parameter, and LAMB in a number for each group.
                state["step"] = state["step"] * 0 + saved.steps

    def close(self) -> None:
        self.forward.destroy()

    @torch.no_grad()
    def _fill(self, saved: SavedOptimizer, key: str) -> None:
        """DeepSpeed's setters of whole parameters fail on a padded shard, and on a second group of parameters."""
        unsharded = (master for group in self._adam.param_groups for master in group["params"])

        def held(master: Tensor) -> Tensor:
            return (master if key == MASTER else self._adam.state[master][key]).view(-1)

        for name, parameter in self._trained.items():
            size = _shape(parameter).numel()
            if self._stage == 0:
                held(next(unsharded)).copy_(saved.read(name, key, 0, size))
            elif self._stage == 3:
                each = -(-size // self.forward.world_size)
                shard = saved.read(name, key, self.forward.global_rank * each, each)
                if key == MASTER:
                    deepspeed.utils.safe_set_local_fp32_param(parameter, shard)
                else:
                    deepspeed.utils.safe_set_local_optimizer_state(parameter, shard, key)
            elif part := getattr(parameter, "_hp_mapping", None):
                source, target = part.lp_fragment_address, part.hp_fragment_address
                (master,) = self._adam.param_groups[part.param_group_index]["params"]
                held(master).narrow(0, target.start, target.numel).copy_(
                    saved.read(name, key, source.start, source.numel)
                )


def gathered(parameters: list[nn.Parameter], changing: bool = False) -> AbstractContextManager[object]:
    return deepspeed.zero.GatheredParameters(parameters, modifier_rank=0 if changing else None)


def _optimizer(groups: list[dict[str, Any]], settings: TrainerSettings) -> torch.optim.Optimizer:
    """Its rate starts at 0, because DeepSpeed may take a step of its own to make it allocate its state."""
    if settings.optimizer == "adamw":
        return torch.optim.AdamW(groups, 0, settings.betas, settings.eps, fused=True)
    from pytorch_optimizer import Lamb  # DeepSpeed's own is a CUDA kernel. This takes seconds to import.

    # By default it would cap a tensor's norm at 10, and lengthen its first steps tenfold.
    lamb = Lamb(groups, 0, settings.betas, eps=settings.eps, weight_decouple=False, adam_debias=True)
    lamb.clamp = math.inf
    return lamb


def _shape(parameter: nn.Parameter) -> torch.Size:
    return getattr(parameter, "ds_shape", parameter.shape)  # A sharded parameter's own tensor is empty.


def _config(settings: TrainerSettings) -> dict[str, Any]:
    on_gpu = bool(hardware.gpus())
    bucket = REDUCE_BUCKET_ELEMENTS[hardware.device().type]
    zero: dict[str, Any] = {"stage": settings.zero_stage, "reduce_bucket_size": bucket, "overlap_comm": False}
    if settings.offload != "none":
        zero["offload_optimizer"] = {"device": "cpu", "pin_memory": on_gpu}
    if settings.offload == "all":
        zero["offload_param"] = {"device": "cpu", "pin_memory": on_gpu}
    return {
        "train_micro_batch_size_per_gpu": 1,  # Only DeepSpeed's own bookkeeping reads this.
        "managed_gradient_accumulation": False,
        "gradient_clipping": settings.max_grad_norm,
        "bf16": {"enabled": settings.dtype == "bfloat16", "immediate_grad_update": True},
        # Stage 0 can add up gradients only in the model's own type.
        "data_types": {"grad_accum_dtype": "fp32"} if settings.zero_stage else {},
        "zero_optimization": zero,
        "zero_force_ds_cpu_optimizer": False,
    }
