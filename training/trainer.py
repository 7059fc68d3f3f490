"""One rank of the trainer group. It holds models by role, and runs the passes that the driver sends it."""

import gc
import time
from collections import Counter, deque
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from charter.data_prep.records import derive_seed
from charter.training import defaults, hardware
from charter.training.models import weights
from charter.training.models.folder import ModelFolder
from charter.training.models.loading import ModelSpec, load_model, without_lora
from charter.training.models.networks import FILLER, Network
from charter.training.objectives import Objective
from charter.training.settings import TrainerSettings
from charter.training.tree.prefix_tree import Span

if TYPE_CHECKING:
    from charter.training.zero import FrozenEngine, ZeroEngine

_PROBE_BYTES = 2**25


@dataclass
class _Held:
    spec: ModelSpec
    network: Network
    engine: "ZeroEngine | FrozenEngine"


class Trainer:
    """Every rank must be sent the same calls in the same order, because most of them are collective."""

    def __init__(self, rank: int, size: int, rendezvous: str) -> None:
        from charter.training import zero  # Slow to import, and the driver needs only this class's name.

        zero.join_group(rank, size, rendezvous)
        self._zero = zero
        self._rank, self._size = rank, size
        self._held: dict[str, _Held] = {}
        self._buckets: Iterator[dict[str, torch.Tensor]] = iter(())
        self._bucket: dict[str, torch.Tensor] = {}

    def all_reduce_rate(self) -> float:
        """Bytes a second, after a first round that opens the connections."""
        for _ in range(2):
            ones, began = torch.ones(_PROBE_BYTES // 4, device=hardware.device()), time.perf_counter()
            torch.distributed.all_reduce(ones)
            if not (ones == torch.distributed.get_world_size()).all():
                raise RuntimeError("An all-reduce gave a wrong sum.")
        return _PROBE_BYTES / (time.perf_counter() - began)

    def load(self, role: str, spec: ModelSpec, settings: TrainerSettings, trains: bool) -> TrainerSettings:
        """Returns `settings` as this hardware completes them. The driver's may be different."""
        settings = hardware.complete(settings.model_copy(update={"dtype": spec.dtype}), self._size)
        with self._zero.loading(settings):
            network = Network(load_model(spec, settings.lora if trains else None, self._zero.gathered))
        engine = self._zero.ZeroEngine if trains else self._zero.FrozenEngine
        self._held[role] = _Held(spec, network, engine(network, settings))
        return settings

    def unload(self) -> None:
        while self._held:
            self._held.popitem()[1].engine.close()
        self._buckets, self._bucket = iter(()), {}
        gc.collect()
        hardware.release_memory()

    def accumulate(
        self,
        batches: Sequence[Sequence[Any]],
        role: str,
        objective: Objective[Any],
        terms: int,
        weight: float,
        seed: int,
    ) -> Counter[str]:
        """Add `weight` times the gradient of the mean over `terms`. Returns this rank's part of each metric's mean."""
        engine, means = self._engines()[role], Counter[str]()
        if self._held[role].spec.dropout:
            torch.manual_seed(derive_seed(seed, self._rank))
        for rows in batches:
            if not rows:
                engine.idle()
                continue
            sums = objective(engine.forward, rows)
            engine.backward(weight * sums["loss"] / terms)
            means.update({name: total.item() / terms for name, total in sums.items()})
        return means

    def step(self, role: str, lr: float) -> float:
        """Apply what has accumulated, and return its norm."""
        return self._engines()[role].step(lr)

    @torch.no_grad()
    def measure(
        self, batches: Sequence[Sequence[Any]], role: str, objective: Objective[Any], terms: int
    ) -> Counter[str]:
        """The metrics of `accumulate`, with no gradient and no dropout."""
        held, means = self._held[role], Counter[str]()
        held.network.eval()
        for rows in batches:
            if rows:
                means.update(
                    {name: total.item() / terms for name, total in objective(held.engine.forward, rows).items()}
                )
            else:
                held.engine.forward(FILLER)
        held.network.train()
        return means

    @torch.no_grad()
    def read(self, batches: Sequence[Sequence[Span]], role: str, temperature: float, base: bool) -> list[np.ndarray]:
        """What the model gives for each span. With `base`, it is read without its LoRA update."""
        held = self._held[role]
        readings: list[np.ndarray] = []
        with without_lora(held.network) if base else nullcontext():
            for spans in batches:
                values = held.engine.forward(spans or FILLER, temperature).values.cpu().numpy()
                readings += np.split(values, np.cumsum([span.reads for span in spans]))[: len(spans)]
        return readings

    def shift_scores(self, role: str, mean: float) -> float:
        """Lower every score by `mean`. The offset is kept in the config, since the score head has no bias."""
        config = self._held[role].network.model.config
        config.score_offset = getattr(config, "score_offset", 0) + mean
        return config.score_offset

    def start_transfer(self, role: str) -> None:
        hardware.release_memory()  # A sampler that shares the device needs room for the weights.
        changed = weights.plain_weights(self._held[role].network.model, self._zero.gathered, changed_only=True)
        self._buckets = weights.grouped(changed, defaults.TRANSFER_BUCKET_BYTES)

    def gather_bucket(self) -> bool:
        """Gather the transfer's next bucket, if one is left."""
        self._bucket = next(self._buckets, {})
        if not self._bucket:
            hardware.release_memory()  # Rollout workers take their turn on the device next.
        return bool(self._bucket)

    def bucket(self) -> weights.Bucket:
        return weights.pack(self._bucket)

    def save(self, folder: Path) -> None:
        for role, engine in self._engines().items():
            engine.save(folder, role)

    def restore(self, folder: Path, reshard: bool = False) -> None:
        for role, engine in self._engines().items():
            engine.reshard(folder, role) if reshard else engine.restore(folder, role)

    def export(self, role: str, folder: Path) -> None:
        held = self._held[role]
        stream = weights.plain_weights(held.network.model, self._zero.gathered)
        if self._rank == 0:
            weights.export(held.network.model, stream, ModelFolder(held.spec.path), folder)
        else:
            deque(stream, maxlen=0)  # It takes part in each gather, and keeps nothing.

    def _engines(self) -> dict[str, "ZeroEngine"]:
        return {
            role: held.engine for role, held in self._held.items() if isinstance(held.engine, self._zero.ZeroEngine)
        }
