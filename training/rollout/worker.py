"""A rollout worker: it holds the generators of the current stage, and runs whatever job it is sent on them."""

import gc
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TypeVar

from charter.data_prep.generator import Generators, Request, Sample
from charter.data_prep.settings import Sampling
from charter.training import hardware
from charter.training.models.weights import Bucket
from charter.training.rollout.native import NativeGenerator
from charter.training.settings import RolloutSettings

T = TypeVar("T")

POLICY = "policy"
"""The name of the generator that PPO samples from and updates."""


class RolloutWorker:
    def __init__(self) -> None:
        self._generators: dict[str, NativeGenerator] = {}

    def load(self, models: Mapping[str, Path], settings: RolloutSettings) -> None:
        self._generators = {name: NativeGenerator(path, settings, 1 / len(models)) for name, path in models.items()}

    def unload(self) -> None:
        self._generators = {}
        gc.collect()
        hardware.release_memory()

    def run(self, job: Callable[[Generators], T]) -> T:
        return job(self._generators)

    def roll_out(self, requests: Sequence[Request], sampling: Sampling) -> list[Sample]:
        """Sample from the policy, then leave the device to the trainers."""
        samples = self._generators[POLICY].sample(requests, sampling)
        self._generators[POLICY].sleep()
        return samples

    def load_weights(self, bucket: Bucket, version: int) -> None:
        self._generators[POLICY].load_weights(bucket, version)
