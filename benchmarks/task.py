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


Side = Callable[[Task], float]
"""Does the work, and returns its rate. Loading the model is not timed."""


@dataclass(frozen=True)
class Workload:
    unit: str
    ours: Side
    peer: str
    peer_settings: dict[str, Side]
    """Each is tried once, and the fastest is the one compared."""
