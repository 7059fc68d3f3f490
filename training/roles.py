"""The driver's handles on models that the trainer group holds."""

import math
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from charter.data_prep.errors import CharterError
from charter.data_prep.records import derive_seed
from charter.training import hardware
from charter.training.models.loading import ModelSpec
from charter.training.objectives import Objective, Row, terms
from charter.training.rollout.worker import RolloutWorker
from charter.training.settings import TrainerSettings
from charter.training.trainer import Trainer
from charter.training.tree.packing import pack
from charter.training.tree.prefix_tree import Span
from charter.training.workers import RolloutPool, TrainerGroup


class Role:
    """A model that is only read: a reference or a reward model. At ZeRO stage 3 it is sharded."""

    trains = False

    def __init__(self, group: TrainerGroup, name: str, spec: ModelSpec, settings: TrainerSettings) -> None:
        self.group, self.name = group, name
        self.settings = group.each(Trainer.load, name, spec, settings, self.trains)[0]

    def read(self, spans: Sequence[Span], temperature: float = 1, base: bool = False) -> list[np.ndarray]:
        """For each span, a policy's log-probabilities of its targets, or a scorer's values. `base` leaves LoRA out."""
        shares, order = self._deal(spans, [[span] for span in spans])
        results = self.group.scatter(Trainer.read, shares, self.name, temperature, base)
        found = dict(zip(order, (reading for readings in results for reading in readings), strict=True))
        return [found[index] for index in range(len(spans))]

    def _deal[T](self, items: Sequence[T], spans: Sequence[Sequence[Span]]) -> tuple[list[list[list[T]]], list[int]]:
        """Each rank's micro-batches of items, packed by each item's `spans`, and the items' indices in that order."""
        plan = pack(spans, self.settings.micro_batch_tokens or hardware.pass_tokens(), self.group.size)
        order = [index for batches in plan for batch in batches for index in batch]
        return [[[items[index] for index in batch] for batch in batches] for batches in plan], order


class Learner(Role):
    """A model that is trained."""

    trains = True

    def __init__(self, group: TrainerGroup, name: str, spec: ModelSpec, settings: TrainerSettings) -> None:
        super().__init__(group, name, spec, settings)
        self._seed = spec.seed

    def step[R: Row](
        self, objective: Objective[R], rows: Sequence[R], step: int, steps: int, lr_factor: float = 1
    ) -> dict[str, float]:
        """One optimiser step on `rows`, at the learning rate of `step` (from 1) out of `steps`."""
        means = self.accumulate(objective, rows, seed=derive_seed(self._seed, step))
        lr = lr_factor * learning_rate(self.settings, step, steps)
        grad_norm = self.group.each(Trainer.step, self.name, lr)[0]
        if not math.isfinite(means["loss"] + grad_norm):
            raise CharterError(f"The {self.name}'s loss or gradient is not finite at step {step}. Lower trainer.lr.")
        return {**means, "grad_norm": grad_norm, "lr": lr}

    def accumulate[R: Row](
        self, objective: Objective[R], rows: Sequence[R], weight: float = 1, seed: int = 0
    ) -> dict[str, float]:
        """Add a loss to the next step, and return its metrics."""
        total = sum(map(terms, rows))
        return _summed(
            self.group.scatter(Trainer.accumulate, self._share(rows), self.name, objective, total, weight, seed)
        )

    def measure[R: Row](self, objective: Objective[R], rows: Sequence[R]) -> dict[str, float]:
        """The objective's metrics, with nothing learned."""
        return _summed(
            self.group.scatter(Trainer.measure, self._share(rows), self.name, objective, sum(map(terms, rows)))
        )

    def send_weights(self, pool: RolloutPool, version: int) -> None:
        """Bring the rollout workers up to date, a bucket at a time."""
        self.group.each(Trainer.start_transfer, self.name)
        while self.group.each(Trainer.gather_bucket)[0]:
            pool.scatter(RolloutWorker.load_weights, self.group.lend(Trainer.bucket, pool), version)

    def export(self, folder: Path) -> None:
        self.group.each(Trainer.export, self.name, folder)

    def _share[R: Row](self, rows: Sequence[R]) -> list[list[list[R]]]:
        shares, _ = self._deal(rows, [row.spans for row in rows])
        return shares


def _summed(parts: Sequence[Counter[str]]) -> dict[str, float]:
    total: Counter[str] = Counter()
    for part in parts:
        total.update(part)
    return dict(total)


def learning_rate(settings: TrainerSettings, step: int, steps: int) -> float:
    if step <= settings.warmup_steps:
        return settings.lr * step / settings.warmup_steps
    done = (step - 1 - settings.warmup_steps) / (steps - settings.warmup_steps)
    factor = {"linear": 1 - done, "cosine": (1 + math.cos(math.pi * done)) / 2, "exponential": settings.lr_decay**done}
    return settings.lr * factor.get(settings.schedule, 1)
