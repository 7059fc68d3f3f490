"""What the training stages share: their surroundings, the order of their rows, and the resumable step loop."""

import random
from array import array
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import batched, count, islice
from pathlib import Path
from typing import Any, Protocol

from jinja2 import TemplateError

from charter.data_prep.records import Record, check_drops, derive_seed
from charter.data_prep.shelf import Shelf
from charter.training.checkpoints import Checkpoints, Paused, atomically
from charter.training.models.folder import ModelFolder
from charter.training.roles import Learner
from charter.training.trainer import Trainer
from charter.training.workers import TrainerGroup


class Journal(Protocol):
    @property
    def pausing(self) -> bool:
        """Whether the stage should save its work and raise Paused."""

    def begin(self, done: int, total: int) -> None:
        """Work starts, or resumes, with `done` of `total` steps behind it."""

    def log(self, step: int, metrics: Mapping[str, float]) -> None: ...


@dataclass(frozen=True)
class Workspace:
    folder: Path
    models: Mapping[str, ModelFolder]
    """The stage's models, by the names in its settings."""
    trainers: TrainerGroup
    journal: Journal

    def export(self, learner: Learner, name: str = "model") -> None:
        with atomically(self.folder / name) as scratch:
            scratch.mkdir()  # Here: if a trainer's node made it, NFS could go on telling this one that it is missing.
            learner.export(scratch)


@dataclass
class Outcome:
    counts: Counter[str] = field(default_factory=Counter)
    drops: Counter[str] = field(default_factory=Counter)
    results: dict[str, Any] = field(default_factory=dict)


def encode_all[R: Record, T](
    records: Iterable[R], encode: Callable[[R], T | str], ceiling: float
) -> tuple[Shelf[T], Outcome]:
    """Encode each record. `encode` returns a string to drop the record for that reason; nothing is truncated."""
    rows, outcome = Shelf[T](), Outcome()
    for record in records:
        try:
            row = encode(record)
        except TemplateError:
            row = "template_refused"
        if isinstance(row, str):
            outcome.drops[row] += 1
        else:
            rows.append(row)
    check_drops(len(rows), outcome.drops, ceiling)
    outcome.counts["kept"] = len(rows)
    return rows, outcome


def epochs[T](rows: Sequence[T], seed: int) -> Iterator[Iterator[T]]:
    """The rows, shuffled again and again. The order depends on the seed alone, so a resumed run replays it."""
    for epoch in count():
        order = array("q", range(len(rows)))
        random.Random(derive_seed(seed, epoch)).shuffle(order)
        yield map(rows.__getitem__, reversed(order))  # The order of `random.sample`, without its 48 bytes a row.


def batches[T](rows: Sequence[T], size: int, passes: int, seed: int) -> Iterator[list[T]]:
    for epoch in islice(epochs(rows, seed), passes):
        yield from map(list, batched(epoch, size))


class Loop:
    """Restores the newest checkpoint when it is made, then logs and checkpoints each step that it is told of."""

    def __init__(self, workspace: Workspace, learners: Sequence[Learner], steps: int, **state: Any) -> None:
        self._workspace, self._steps = workspace, steps
        self._checkpoints = Checkpoints(workspace.folder / "checkpoints")
        self._every = learners[0].settings.checkpoint_every
        self._layout = {
            learner.name: learner.settings.model_dump(include={"workers", "zero_stage", "offload", "dtype"})
            for learner in learners
        }
        self.done, self.state, self._kept = 0, state, 0
        if latest := self._checkpoints.latest():
            self._restore(*latest)
        workspace.journal.begin(self.done, steps)

    def finish_step(self, metrics: Mapping[str, float], save: bool = False, keep: bool = False) -> None:
        """`save` asks for a checkpoint. `keep` asks for one that stays until another is kept."""
        self.done += 1
        self._kept = self.done if keep else self._kept
        self._workspace.journal.log(self.done, metrics)
        pausing = self._workspace.journal.pausing
        # The last step is saved too, so that a failed export costs no training.
        if save or keep or pausing or self.done % self._every == 0 or self.done == self._steps:
            saved = {"step": self.done, "layout": self._layout, "state": self.state, "kept": self._kept}
            with self._checkpoints.writing(self.done, saved) as folder:
                self._workspace.trainers.each(Trainer.save, folder)
        if pausing:
            raise Paused

    def return_to_kept(self) -> None:
        """DeepSpeed's own loader wants a model that has not trained, so this reads the files as for another layout."""
        if self._kept != self.done:
            self._workspace.trainers.each(Trainer.restore, self._checkpoints.at(self._kept), reshard=True)

    def _restore(self, folder: Path, saved: dict[str, Any]) -> None:
        self._workspace.trainers.each(Trainer.restore, folder, reshard=saved["layout"] != self._layout)
        self.done, self.state, self._kept = saved["step"], saved["state"], saved.get("kept", 0)
