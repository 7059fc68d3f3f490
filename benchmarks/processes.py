"""A group of workers in plain processes, so that each one's memory can be measured with no Ray beside it."""

import os
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor, as_completed
from multiprocessing import get_context
from typing import Any, Generic, TypeVar

W = TypeVar("W")
S = TypeVar("S")
T = TypeVar("T")

_worker: Any = None


class Processes(Generic[W]):
    """Implements `charter.training.workers.Workers`. Worker i is shown the i-th GPU, if there are any."""

    def __init__(self, cls: type[W], arguments: Sequence[tuple]) -> None:
        self.size = len(arguments)
        self._processes = [
            ProcessPoolExecutor(1, get_context("spawn"), _start, (rank, cls, own)) for rank, own in enumerate(arguments)
        ]

    def each(self, method: Callable[..., T], /, *args: Any, **kwargs: Any) -> list[T]:
        return self._run(method, [args] * self.size, kwargs)

    def scatter(self, method: Callable[..., T], shares: Sequence[Any], /, *args: Any, **kwargs: Any) -> list[T]:
        return self._run(method, [(share, *args) for share in shares], kwargs)

    def map(self, method: Callable[[W, S], T], items: Iterable[S]) -> Iterator[tuple[int, T]]:
        for index, item in enumerate(items):
            yield index, self._processes[index % self.size].submit(_call, method, (item,), {}).result()

    def lend(self, method: Callable[[W], object]) -> Any:
        return self._processes[0].submit(_call, method, (), {}).result()

    def close(self) -> None:
        for process in self._processes:
            process.shutdown(wait=False, cancel_futures=True)

    def _run(self, method: Callable[..., T], arguments: Sequence[tuple], kwargs: dict[str, Any]) -> list[T]:
        calls = [p.submit(_call, method, own, kwargs) for p, own in zip(self._processes, arguments, strict=True)]
        for call in as_completed(calls):
            call.result()  # Raises one rank's failure while the others still wait in a collective.
        return [call.result() for call in calls]


def _start(rank: int, cls: type, arguments: tuple) -> None:
    global _worker
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # Standard output is for the results alone.
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    os.environ["CUDA_VISIBLE_DEVICES"] = str(rank) if visible is None else "".join(visible.split(",")[rank : rank + 1])
    _worker = cls(*arguments)


def _call(method: Callable[..., T], args: tuple, kwargs: dict[str, Any]) -> T:
    return method(_worker, *args, **kwargs)
