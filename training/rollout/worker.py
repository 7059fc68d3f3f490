"""A rollout worker: it holds the generators of the current stage, and runs whatever job it is sent on them."""

import gc
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, closing
from pathlib import Path

from charter.data_prep.generator import Generators, Request, Sample
from charter.data_prep.settings import API, Sampling
from charter.training import hardware
from charter.training.models.weights import Bucket
from charter.training.rollout.native import NativeGenerator
from charter.training.rollout.vllm.generator import VllmGenerator
from charter.training.settings import ApiSettings, Location, RolloutSettings

POLICY = "the policy"
"""The name of the generator that PPO samples from and updates. No stage or Hub model can have it."""


class RolloutWorker:
    def __init__(self) -> None:
        self._local: dict[str, NativeGenerator | VllmGenerator] = {}
        self._served: Generators = {}
        self._processes = ExitStack()
        self._shared = False

    def load(self, models: Mapping[str, Location], settings: RolloutSettings, shared: bool = False) -> None:
        """`shared` says that trainers use this worker's devices between its rollouts."""
        self.unload()
        self._shared = shared
        paths = {name: place for name, place in models.items() if isinstance(place, Path)}
        self._local = {name: self._start(path, settings, 1 / len(paths)) for name, path in paths.items()}
        if served := {name: place for name, place in models.items() if isinstance(place, ApiSettings)}:
            from charter.training.rollout.api import ApiGenerator  # Slow to import, and most runs have no use for it.

            self._served = {name: ApiGenerator(name.removeprefix(API), api) for name, api in served.items()}

    def unload(self) -> None:
        self._local, self._served = {}, {}
        self._processes.close()
        gc.collect()
        hardware.release_memory()

    def run[T](self, job: Callable[[Generators], T]) -> T:
        """Rounding depends on what is cached, so a job starts afresh: then no worker or restart changes its result."""
        for generator in self._local.values():
            if forget := getattr(generator, "forget", None):  # vLLM's rounding varies with its batches anyway.
                forget()
        result = job({**self._local, **self._served})
        self._yield_devices()
        return result

    def roll_out(self, requests: Sequence[Request], sampling: Sampling) -> list[Sample]:
        """Sample from the policy, then leave the devices to any trainers that share them."""
        samples = self._local[POLICY].sample(requests, sampling)
        self._yield_devices()
        return samples

    def load_weights(self, bucket: Bucket, version: int) -> None:
        self._local[POLICY].load_weights(bucket, version)

    def _yield_devices(self) -> None:
        for generator in self._local.values() if self._shared else ():
            generator.sleep()

    def _start(self, path: Path, settings: RolloutSettings, memory_share: float) -> NativeGenerator | VllmGenerator:
        if settings.engine == "native":
            return NativeGenerator(path, settings, memory_share)
        return self._processes.enter_context(closing(VllmGenerator(path, settings, memory_share, self._shared)))
