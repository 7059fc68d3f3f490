"""One rank of the trainer group. It holds models by role, and runs the passes that the driver sends it."""

import gc
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from charter.training import hardware
from charter.training.models import weights
from charter.training.models.folder import ModelFolder
from charter.training.models.loading import ModelSpec, load_model
from charter.training.models.networks import Network
from charter.training.objectives import Objective
from charter.training.settings import TrainerSettings
from charter.training.tree.prefix_tree import Span

if TYPE_CHECKING:
    from charter.training.zero import ZeroEngine

# Run, and ignored, by a rank that has no work when the others do.
_FILLER = [Span.answer([0], [0])]


@dataclass
class _Held:
    spec: ModelSpec
    network: Network
    engine: "ZeroEngine | None"


class Trainer:
    """Every rank must be sent the same calls in the same order, because most of them are collective."""

    def __init__(self, rank: int, size: int, rendezvous: str) -> None:
        from charter.training import zero  # Slow to import, and the driver needs only this class's name.

        zero.join_group(rank, size, rendezvous)
        self._zero = zero
        self._rank = rank
        self._held: dict[str, _Held] = {}
        self._buckets: Iterator[weights.Bucket] = iter(())
        self._bucket: weights.Bucket | None = None

    def load(self, role: str, spec: ModelSpec, settings: TrainerSettings | None) -> None:
        """Load a model to train under `settings`, or a frozen one."""
        network = Network(load_model(spec, settings.lora if settings else None))
        if settings:
            self._held[role] = _Held(spec, network, self._zero.ZeroEngine(network, settings))
        else:
            self._held[role] = _Held(spec, network.to(hardware.device()).requires_grad_(False), None)

    def unload(self) -> None:
        for engine in self._engines().values():
            engine.close()
        self._held.clear()
        gc.collect()
        hardware.release_memory()

    def step(
        self, batches: Sequence[Sequence[Any]], role: str, objective: Objective[Any], terms: int, lr: float
    ) -> tuple[Counter[str], float]:
        """One optimiser step. Returns this rank's part of each metric's mean over `terms`, and the gradient norm."""
        engine = self._engines()[role]
        means: Counter[str] = Counter()
        for rows in batches:
            if not rows:
                engine.backward(engine.forward(_FILLER).values.sum() * 0)
                continue
            sums = objective(engine.forward, rows)
            engine.backward(sums["loss"] / terms)
            means.update({name: total.item() / terms for name, total in sums.items()})
        return means, engine.step(lr)

    @torch.no_grad()
    def read(self, batches: Sequence[Sequence[Span]], role: str, temperature: float) -> list[np.ndarray]:
        """What the model gives for each span."""
        held = self._held[role]
        forward = held.engine.forward if held.engine else held.network
        readings: list[np.ndarray] = []
        for spans in batches:
            values = forward(spans or _FILLER, temperature).values.cpu().numpy()
            readings += np.split(values, np.cumsum([span.reads for span in spans]))[: len(spans)]
        return readings

    def shift_scores(self, role: str, mean: float) -> float:
        """Lower every score by `mean`. The offset is kept in the config, since the score head has no bias."""
        config = self._held[role].network.model.config
        config.score_offset = getattr(config, "score_offset", 0) + mean
        return config.score_offset

    def start_transfer(self, role: str) -> None:
        model = self._held[role].network.model
        self._buckets = weights.buckets(weights.plain_weights(model, self._zero.gathered, changed_only=True))

    def gather_bucket(self) -> bool:
        """Gather the transfer's next bucket, if one is left."""
        self._bucket = next(self._buckets, None)
        if self._bucket is None:
            hardware.release_memory()  # Rollout workers take their turn on the device next.
        return self._bucket is not None

    def bucket(self) -> weights.Bucket | None:
        return self._bucket

    def save(self, folder: Path) -> None:
        for role, engine in self._engines().items():
            engine.save(folder, role)

    def restore(self, folder: Path) -> None:
        for role, engine in self._engines().items():
            engine.restore(folder, role)

    def export(self, role: str, folder: Path) -> None:
        held = self._held[role]
        stream = weights.plain_weights(held.network.model, self._zero.gathered)
        state = {name: weight for name, weight in stream if self._rank == 0}
        if self._rank == 0:
            weights.export(held.network.model, state, ModelFolder(held.spec.path), folder)

    def _engines(self) -> dict[str, "ZeroEngine"]:
        return {role: held.engine for role, held in self._held.items() if held.engine}
