"""PPO's side of the rollout workers: each step's episodes, and the weights that they are drawn from."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict
from functools import partial
from itertools import chain, islice, pairwise
from pathlib import Path
from typing import Any

from charter.data_prep.errors import CharterError
from charter.data_prep.generator import Request, Sample
from charter.data_prep.records import Record, derive_seed
from charter.data_prep.settings import Sampling
from charter.training.roles import Learner
from charter.training.rollout.worker import POLICY, RolloutWorker
from charter.training.settings import Location, PpoSettings, RolloutSettings
from charter.training.stages.loop import Loop, epochs
from charter.training.workers import RolloutPool, WorkerLost


class Rollouts:
    """With `overlap`, the next step's episodes are drawn while this one trains.

    They then go into the checkpoint, because the weights that drew them no longer exist.
    """

    def __init__(
        self, prompts: Sequence[Record], settings: PpoSettings, policy: Learner, pool: RolloutPool, loop: Loop
    ) -> None:
        self._settings, self._policy, self._pool, self._loop = settings, policy, pool, loop
        per_step = settings.episodes // settings.n
        stream = islice(chain.from_iterable(epochs(prompts, settings.seed)), loop.done * per_step, None)
        steps = iter(lambda: [prompt for prompt in islice(stream, per_step) for _ in range(settings.n)], None)
        self._steps, self._upcoming = pairwise(steps), list[Record]()
        self._drawing: Callable[[], list[Sample]] | None = None

    def load(self, model: Path, judges: Mapping[str, Location], rollout: RolloutSettings) -> None:
        rollout = rollout.model_copy(update={"dtype": self._policy.settings.dtype})
        self._pool.prepare(RolloutWorker.load, {POLICY: model, **judges}, rollout, shared=not self._settings.overlap)
        if self._loop.done:
            self.refresh(self._loop.done)

    def take(self) -> tuple[list[Record], list[Sample]]:
        """The prompts and episodes of the loop's next step."""
        version, (asked, self._upcoming) = self._loop.done, next(self._steps)
        if ahead := self._loop.state.pop("ahead", None):
            samples = [Sample(**sample) for sample in ahead]
        else:
            samples = self._despite_deaths(lambda: self._draw(asked, version + 1, version)(), version)
        return asked, samples

    def share_out[T](self, job: Callable[..., list[T]], items: Sequence[Any]) -> list[T]:
        """Run a job that takes some of `items` and the generators, and join the results in order."""
        jobs = [partial(job, share) for share in self._shares(items)]
        done = self._despite_deaths(lambda: self._pool.scatter(RolloutWorker.run, jobs), self._loop.done)
        return list(chain.from_iterable(done))

    def draw_ahead(self) -> None:
        """Start on the step after the one that was taken."""
        self._drawing = self._draw(self._upcoming, self._loop.done + 2, self._loop.done)

    def refresh(self, version: int) -> None:
        """Send the policy's weights. If a worker dies while it draws ahead, the stage goes back to its checkpoint."""
        if self._drawing:
            self._loop.state["ahead"], self._drawing = list(map(asdict, self._drawing())), None
        self._despite_deaths(lambda: self._policy.send_weights(self._pool, version))

    def _draw(self, prompts: list[Record], step: int, version: int) -> Callable[[], list[Sample]]:
        settings = self._settings
        requests = [
            Request(prompt.messages, derive_seed(settings.seed, "ppo", prompt.id, step, episode))
            for episode, prompt in enumerate(prompts)
        ]
        sampling = Sampling(temperature=settings.temperature, max_new_tokens=settings.max_new_tokens)
        wait = self._pool.start(RolloutWorker.roll_out, self._shares(requests), sampling)

        def collect() -> list[Sample]:
            samples = list(chain.from_iterable(wait()))
            if stale := {sample.version for sample in samples} - {version}:
                raise CharterError(f"Step {step} needs weights of version {version}, but a rollout used {min(stale)}.")
            return samples

        return collect

    def _shares[T](self, items: Sequence[T]) -> list[Sequence[T]]:
        size = math.ceil(len(items) / self._pool.size)
        return [items[worker * size : (worker + 1) * size] for worker in range(self._pool.size)]

    def _despite_deaths[T](self, work: Callable[[], T], version: int = 0) -> T:
        """A new rollout worker has the starting model, so it is sent the weights of `version` first."""
        replaced = False
        while True:
            try:
                if replaced and version:
                    self._policy.send_weights(self._pool, version)
                return work()
            except WorkerLost as lost:
                if lost.group is not self._pool:
                    raise
                replaced = True
