"""A rollout worker: it holds the generators of the current stage, and runs whatever job it is sent on them."""

import gc
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TypeVar

from charter.data_prep.generator import Generators, Request, Sample
from charter.data_prep.settings import API, Sampling
from charter.training import hardware
from charter.training.models.weights import Bucket
from charter.training.rollout.native import NativeGenerator
from charter.training.settings import ApiSettings, Location, RolloutSettings

T = TypeVar("T")

POLICY = "policy"
"""The name of the generator that PPO samples from and updates."""


class RolloutWorker:
    def __init__(self) -> None:
        self._native: dict[str, NativeGenerator] = {}
        self._served: Generators = {}

    def load(self, models: Mapping[str, Location], settings: RolloutSettings) -> None:
        self.unload()
        paths = {name: place for name, place in models.items() if isinstance(place, Path)}
        self._native = {name: NativeGenerator(path, settings, 1 / len(paths)) for name, path in paths.items()}
        if served := {name: place for name, place in models.items() if isinstance(place, ApiSettings)}:
            from charter.training.rollout.api import ApiGenerator  # Slow to import, and most runs have no use for it.

            self._served = {name: ApiGenerator(name.removeprefix(API), api) for name, api in served.items()}

    def unload(self) -> None:
        self._native, self._served = {}, {}
        gc.collect()
        hardware.release_memory()

    def run(self, job: Callable[[Generators], T]) -> T:
        return job({**self._native, **self._served})

    def roll_out(self, requests: Sequence[Request], sampling: Sampling) -> list[Sample]:
        """Sample from the policy, then leave the device to the trainers."""
        samples = self._native[POLICY].sample(requests, sampling)
        self._native[POLICY].sleep()
        return samples

    def load_weights(self, bucket: Bucket, version: int) -> None:
        self._native[POLICY].load_weights(bucket, version)
