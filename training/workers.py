"""How a stage reaches its workers, wherever they run."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Concatenate, Protocol

from charter.data_prep.errors import CharterError
from charter.training.rollout.worker import RolloutWorker
from charter.training.trainer import Trainer


class WorkerLost(CharterError):
    """A worker died, and `group` has new ones in its place. What the dead one held since `prepare` is gone."""

    def __init__(self, message: str, group: object) -> None:
        super().__init__(message)
        self.group = group


class Workers[W](Protocol):
    """A group of workers. Calls name the method to run, so they are checked like any other call."""

    size: int

    def each[T, **P](self, method: Callable[Concatenate[W, P], T], /, *args: P.args, **kwargs: P.kwargs) -> list[T]:
        """Make the same call on every worker."""

    def prepare[**P](self, method: Callable[Concatenate[W, P], object], /, *args: P.args, **kwargs: P.kwargs) -> None:
        """Make the same call on every worker, and on any that replaces one before the next `prepare`."""

    def scatter[S, T, **P](
        self, method: Callable[Concatenate[W, S, P], T], shares: Sequence[S], /, *args: P.args, **kwargs: P.kwargs
    ) -> list[T]:
        """Call every worker with its own share as the first argument."""

    def start[S, T, **P](
        self, method: Callable[Concatenate[W, S, P], T], shares: Sequence[S], /, *args: P.args, **kwargs: P.kwargs
    ) -> Callable[[], list[T]]:
        """`scatter`, without waiting. Returns a function that waits for the results."""

    def map[S, T](self, method: Callable[[W, S], T], items: Iterable[S]) -> Iterator[tuple[int, T]]:
        """Give each item to a free worker, and again if that dies. Yields (its index, its result) as they finish."""

    def lend(self, method: Callable[[W], object], borrowers: Any) -> list[Any]:
        """A share for each of `borrowers`: the result from a worker near it, which bypasses the driver."""


TrainerGroup = Workers[Trainer]
RolloutPool = Workers[RolloutWorker]


class InProcess[W]:
    """A group of one worker, in this process."""

    size = 1

    def __init__(self, worker: W) -> None:
        self._worker = worker

    def each[T](self, method: Callable[..., T], /, *args: Any, **kwargs: Any) -> list[T]:
        return [method(self._worker, *args, **kwargs)]

    def prepare(self, method: Callable[..., object], /, *args: Any, **kwargs: Any) -> None:
        self.each(method, *args, **kwargs)

    def scatter[T](self, method: Callable[..., T], shares: Sequence[Any], /, *args: Any, **kwargs: Any) -> list[T]:
        return self.start(method, shares, *args, **kwargs)()

    def start[T](
        self, method: Callable[..., T], shares: Sequence[Any], /, *args: Any, **kwargs: Any
    ) -> Callable[[], list[T]]:
        (share,) = shares
        return self.each(method, share, *args, **kwargs).copy

    def map[S, T](self, method: Callable[[W, S], T], items: Iterable[S]) -> Iterator[tuple[int, T]]:
        return enumerate(method(self._worker, item) for item in items)

    def lend(self, method: Callable[[W], object], borrowers: Any) -> list[Any]:
        return [method(self._worker)] * borrowers.size
