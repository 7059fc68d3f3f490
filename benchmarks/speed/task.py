"""What a side of a benchmark is given, and what it reports."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from charter.data_prep.records import Preference
from charter.training.settings import Dtype


@dataclass(frozen=True)
class Task:
    model: Path
    pairs: list[Preference]
    dtype: Dtype
    repeats: int
    scale: int = 1
    """Multiplies the rows of a lap and of a step, to fill a shard or a GPU."""
    lora: bool = False


@dataclass(frozen=True)
class Lap:
    """One timed repeat: the units of work that it did, and how long they took."""

    units: float
    seconds: float


Side = Callable[[Task], list[Lap]]
"""Loads its model, untimed, and does the work `repeats` times."""


@dataclass(frozen=True)
class Workload:
    unit: str
    ours: Side
    peers: dict[str, dict[str, Side]]
    """Each peer's settings by name. The fastest that a search found comes first."""
