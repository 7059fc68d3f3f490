"""How a stage reaches its workers, wherever they run."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Concatenate, Generic, ParamSpec, Protocol, TypeVar

from charter.training.rollout.worker import RolloutWorker
from charter.training.trainer import Trainer

W = TypeVar("W", covariant=True)
P = ParamSpec("P")
S = TypeVar("S")
T = TypeVar("T")


class Workers(Protocol[W]):
    """A group of workers. Calls name the method to run, so they are checked like any other call."""

    size: int

    def each(self, method: Callable[Concatenate[W, P], T], /, *args: P.args, **kwargs: P.kwargs) -> list[T]:
        """Make the same call on every worker."""

    def scatter(
        self, method: Callable[Concatenate[W, S, P], T], shares: Sequence[S], /, *args: P.args, **kwargs: P.kwargs
    ) -> list[T]:
        """Call every worker with its own share as the first argument."""

    def map(self, method: Callable[[W, S], T], items: Iterable[S]) -> Iterator[tuple[int, T]]:
        """Give each item to whichever worker is free. Yields (the item's index, its result) as they finish."""

    def lend(self, method: Callable[[W], object]) -> Any:
        """Call the first worker. The result may only be passed on to other workers, and bypasses the driver."""


TrainerGroup = Workers[Trainer]
RolloutPool = Workers[RolloutWorker]


class InProcess(Generic[W]):
    """A group of one worker, in this process."""

    size = 1

    def __init__(self, worker: W) -> None:
        self._worker = worker

    def each(self, method: Callable[..., T], /, *args: Any, **kwargs: Any) -> list[T]:
        return [method(self._worker, *args, **kwargs)]

    def scatter(self, method: Callable[..., T], shares: Sequence[Any], /, *args: Any, **kwargs: Any) -> list[T]:
        (share,) = shares
        return self.each(method, share, *args, **kwargs)

    def map(self, method: Callable[[W, S], T], items: Iterable[S]) -> Iterator[tuple[int, T]]:
        return enumerate(method(self._worker, item) for item in items)

    def lend(self, method: Callable[[W], object]) -> Any:
        return method(self._worker)
