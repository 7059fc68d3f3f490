"""A group of workers as Ray actors."""

import traceback
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, Generic, NoReturn, TypeVar

import ray
from ray.exceptions import RayActorError, RayError, RayTaskError
from ray.util.placement_group import PlacementGroup
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

from charter.data_prep.errors import CharterError

W = TypeVar("W")
S = TypeVar("S")
T = TypeVar("T")

_DEATH_NOTICE_SECONDS = 2


class _Host:
    """The actor. It wraps a worker, which knows nothing of Ray."""

    def __init__(self, cls: type, arguments: tuple) -> None:
        self._worker = cls(*arguments)

    def call(self, method: Callable[..., T], /, *args: Any, **kwargs: Any) -> T:
        try:
            return method(self._worker, *args, **kwargs)
        except Exception:
            traceback.print_exc()  # Into the worker's log, since the user is shown one line.
            raise


class Actors(Generic[W]):
    """Implements `charter.training.workers.Workers`. A worker's failure becomes one short error."""

    def __init__(
        self,
        title: str,
        cls: type[W],
        arguments: Sequence[tuple],
        environment: dict[str, str],
        gpus: PlacementGroup | None,
        logs: Path,
    ) -> None:
        self.size, self._title, self._logs = len(arguments), title, logs
        host: Any = ray.remote(num_cpus=0, runtime_env={"env_vars": environment})(_Host)
        self._actors = [host.options(**_placement(gpus, rank)).remote(cls, own) for rank, own in enumerate(arguments)]

    def each(self, method: Callable[..., T], /, *args: Any, **kwargs: Any) -> list[T]:
        return self._gather([actor.call.remote(method, *args, **kwargs) for actor in self._actors])

    def scatter(self, method: Callable[..., T], shares: Sequence[Any], /, *args: Any, **kwargs: Any) -> list[T]:
        calls = zip(self._actors, shares, strict=True)
        return self._gather([actor.call.remote(method, share, *args, **kwargs) for actor, share in calls])

    def map(self, method: Callable[[W, S], T], items: Iterable[S]) -> Iterator[tuple[int, T]]:
        waiting = enumerate(items)
        running: dict[Any, tuple[int, int]] = {}
        idle = list(range(self.size))
        while True:
            for rank, (index, item) in zip(idle, waiting, strict=False):
                running[self._actors[rank].call.remote(method, item)] = rank, index
            if not running:
                return
            (finished,), _ = ray.wait(list(running))
            rank, index = running.pop(finished)
            idle = [rank]
            yield index, self._result(finished, rank)

    def lend(self, method: Callable[[W], object]) -> Any:
        return self._actors[0].call.remote(method)

    def stop(self) -> None:
        for actor in self._actors:
            ray.kill(actor)

    def _gather(self, calls: list[Any]) -> list[Any]:
        """Take results as they come: after one rank fails, the others may wait in a collective for ever."""
        results, pending = {}, calls
        while pending:
            (finished,), pending = ray.wait(pending)
            results[finished] = self._result(finished, calls.index(finished))
        return [results[call] for call in calls]

    def _result(self, call: Any, rank: int) -> Any:
        try:
            return ray.get(call)
        except RayTaskError as error:
            if isinstance(error.cause, CharterError):
                raise error.cause from None
            self._check_peers()
            self._fail(rank, f"failed: {type(error.cause).__name__}: {error.cause}")
        except RayError as error:
            self._died(rank, error)

    def _check_peers(self) -> None:
        """When one rank dies, the others fail on a broken connection. The death is the cause worth reporting."""
        pings = [actor.call.remote(id) for actor in self._actors]
        for ping in ray.wait(pings, num_returns=self.size, timeout=_DEATH_NOTICE_SECONDS)[0]:
            try:
                ray.get(ping)
            except RayError as error:
                self._died(pings.index(ping), error)

    def _died(self, rank: int, error: RayError) -> NoReturn:
        lines = str(error).strip().splitlines()
        if isinstance(error, RayActorError) and error.actor_init_failed:
            self._fail(rank, f"could not start: {lines[-1]}")
        if isinstance(error, RayActorError):
            self._fail(rank, "died: it was killed, crashed or ran out of memory")
        self._fail(rank, f"died: {lines[0]}")

    def _fail(self, rank: int, what: str) -> NoReturn:
        raise CharterError(
            f"{self._title.capitalize()} {rank} {what.strip().splitlines()[0].rstrip('.')}.\n"
            f"The workers' logs are in {self._logs}. Run the same command again to resume."
        ) from None


def _placement(gpus: PlacementGroup | None, rank: int) -> dict[str, Any]:
    """The trainer and the rollout worker of one rank share a GPU."""
    if gpus is None:
        return {}
    return {"num_gpus": 0.5, "scheduling_strategy": PlacementGroupSchedulingStrategy(gpus, rank)}
