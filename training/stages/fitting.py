"""Training on fixed rows: held-out prompts, validation, and the choices that follow from it."""

import math
import random
from array import array
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from itertools import islice, repeat
from typing import Any

import numpy as np

from charter.data_prep.errors import CharterError
from charter.data_prep.fingerprints import distinct, fingerprint
from charter.data_prep.records import Record, derive_seed
from charter.data_prep.shelf import Shelf
from charter.training.objectives import Objective, Row
from charter.training.roles import Learner
from charter.training.settings import FittedStage
from charter.training.stages.loop import Loop, Outcome, Workspace, batches, encode_all

_MAX_HELD_OUT_PROMPTS = 2000
_SAMPLED_ROWS = 512


def hold_out(keys: Iterable[str], settings: FittedStage) -> np.ndarray:
    """Whether each row is held out. Conversations are known by their first user turn, so none is on both sides."""
    ranks = np.fromiter((fingerprint(settings.seed, key) for key in keys), np.uint64)
    ranked = distinct(ranks)
    count = min(round(settings.held_out * len(ranked)), len(ranked) - 1, _MAX_HELD_OUT_PROMPTS)
    return ranks < ranked[count] if count > 0 else np.zeros(len(ranks), bool)


def divide[T](rows: Shelf[T], held: Iterable[int]) -> tuple[Shelf[T], Shelf[T]]:
    """The rows to train on, and those that `held` marks."""
    places = array("q"), array("q")
    for place, side in enumerate(held):
        places[int(side)].append(place)
    return rows.take(places[0]), rows.take(places[1])


def encode_and_split[T](
    records: Sequence[Record], encode: Callable[[Record], T | str], settings: FittedStage
) -> tuple[Shelf[T], Shelf[T], Outcome]:
    """The rows to train on, and those held out."""
    held = iter(hold_out((record.opener for record in records), settings)) if settings.held_out else repeat(False)
    sides = bytearray()

    def note_its_side(record: Record) -> T | str:
        side = bool(next(held))  # First, since `encode` may raise.
        if not isinstance(row := encode(record), str):
            sides.append(side)
        return row

    rows, outcome = encode_all(records, note_its_side, settings.max_drop_share)
    train, held_out = divide(rows, sides)
    if not train:
        raise CharterError("Every row that was kept is held out. Lower held_out.")
    outcome.counts += Counter(held_out=len(held_out))
    return train, held_out, outcome


class _Monitor:
    """Judges each validation against the best so far. All that it remembers is in `state`, which is checkpointed."""

    def __init__(self, settings: FittedStage, state: dict[str, Any]) -> None:
        self._settings, self._state = settings, state

    @property
    def lr_factor(self) -> float:
        return self._state.get("lr_factor", 1)

    @property
    def out_of_patience(self) -> bool:
        return self._state.get("stale", 0) >= (self._settings.patience or math.inf)

    def watch(self, step: int, seen: dict[str, float]) -> bool:
        """Whether these are the best figures yet. The loss settles a tie in accuracy."""
        state, trainer = self._state, self._settings.trainer
        merit = [seen["accuracy"] if self._settings.keep == "accuracy" else 0, -seen["loss"]]
        state["latest"] = seen
        if "merit" not in state or merit > state["merit"]:
            state.update(merit=merit, best=seen, best_step=step, stale=0)
            return True
        state["stale"] += 1
        if trainer.schedule == "plateau" and state["stale"] % trainer.plateau_patience == 0:
            state["lr_factor"] = self.lr_factor * trainer.lr_decay
        return False


def fit[R: Row](
    learner: Learner,
    objective: Objective[R],
    rows: Sequence[R],
    held_out: Sequence[R],
    settings: FittedStage,
    workspace: Workspace,
    outcome: Outcome,
    prepare: Callable[[list[R], int], list[R]] = lambda batch, _: batch,
) -> None:
    """Train for the set epochs, or until patience runs out. `prepare` takes a batch and a seed, and completes it."""
    trainer, seed = learner.settings, settings.seed
    per_epoch = math.ceil(len(rows) / trainer.batch_size)
    steps, every = trainer.epochs * per_epoch, settings.validate_every or per_epoch
    checked: list[R] = []
    if settings.validates:  # With nothing held out, it is on some of the training rows.
        sampled = random.Random(seed).sample(range(len(rows)), min(len(rows), _SAMPLED_ROWS))
        checked = prepare(list(held_out) or [rows[index] for index in sampled], seed)

    loop = Loop(workspace, [learner], steps)
    monitor = _Monitor(settings, state := loop.state.setdefault("validation", {}))
    for batch in islice(batches(rows, trainer.batch_size, trainer.epochs, seed), loop.done, None):
        if monitor.out_of_patience:
            break
        step, improved = loop.done + 1, False
        metrics = learner.step(objective, prepare(batch, derive_seed(seed, step)), step, steps, monitor.lr_factor)
        if checked and (step % every == 0 or step == steps):
            improved = monitor.watch(step, seen := learner.measure(objective, checked))
            metrics |= {f"validation_{name}": value for name, value in seen.items()}
        loop.finish_step(metrics, save=monitor.out_of_patience, keep=improved and settings.keep != "last")

    outcome.counts["steps"] = loop.done
    if settings.keep != "last":
        loop.return_to_kept()
        outcome.results["kept_step"] = state["best_step"]
    if checked:
        final = state["latest" if settings.keep == "last" else "best"]
        outcome.results |= {f"validation_{name}": final[name] for name in ("loss", "accuracy")}
