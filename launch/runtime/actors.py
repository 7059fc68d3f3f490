"""A group of workers as Ray actors, which replaces those that die."""

import logging
import os
import sys
import time
import traceback
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import cycle
from pathlib import Path
from typing import Any, NoReturn

import ray
from ray.exceptions import RayActorError, RayError, RayTaskError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from charter.data_prep.errors import CharterError, EngineDied
from charter.launch.runtime.nodes import Node
from charter.training.workers import WorkerLost

_DEATH_NOTICE_SECONDS = 2

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Post:
    """Where a worker runs, and with what environment."""

    node: Node
    environment: dict[str, str]


@dataclass
class Supervision:
    logs: Path
    restarts: int
    stall_seconds: float | None = None
    deaths: int = 0
    waits: dict[str, float] = field(default_factory=lambda: defaultdict(float))
    """Seconds by a method's name. Like `deaths`, they count from the start of the current stage."""


class _Host:
    """The actor. It wraps a worker, which knows nothing of Ray."""

    def __init__(self, log_path: Path, greeting: str, make: Callable[[], object]) -> None:
        with log_path.open("ab") as file:
            for stream in (1, 2):
                os.dup2(file.fileno(), stream)
        with suppress(OSError):
            print(f"{greeting}, process {os.getpid()}, from {time.ctime()}", flush=True)
        self._worker = make()

    def call[T](self, method: Callable[..., T], /, *args: Any, **kwargs: Any) -> T:
        try:
            return method(self._worker, *args, **kwargs)
        except Exception:
            with suppress(OSError):  # Into the worker's log, since the user is shown one line.
                traceback.print_exc(file=sys.stderr)
            raise


class Actors[W]:
    """Implements `charter.training.workers.Workers`. A worker's failure becomes one short error."""

    def __init__(
        self,
        title: str,
        makers: Callable[[], Sequence[Callable[[], W]]],
        posts: Sequence[Post],
        supervision: Supervision,
        collective: bool = False,
    ) -> None:
        """`makers` gives a constructor for each rank. A `collective` group is replaced whole when one of it dies."""
        self.size, self.posts = len(posts), posts
        self._title, self._makers, self._supervision, self._collective = title, makers, supervision, collective
        self._actors: dict[int, Any] = {}
        self._preparation: Callable[[Any], object] = id
        self._spawn(range(self.size))

    def each[T](self, method: Callable[..., T], /, *args: Any, **kwargs: Any) -> list[T]:
        return self.within(self._supervision.stall_seconds, method, *args, **kwargs)

    def within[T](self, seconds: float | None, method: Callable[..., T], /, *args: Any, **kwargs: Any) -> list[T]:
        """`each`, with a deadline of its own."""
        return self._gather(
            [actor.call.remote(method, *args, **kwargs) for actor in self._actors.values()], seconds, method
        )

    def prepare(self, method: Callable[..., object], /, *args: Any, **kwargs: Any) -> None:
        self._preparation = lambda actor: actor.call.remote(method, *args, **kwargs)
        self.each(method, *args, **kwargs)

    def scatter[T](self, method: Callable[..., T], shares: Sequence[Any], /, *args: Any, **kwargs: Any) -> list[T]:
        return self.start(method, shares, *args, **kwargs)()

    def start[T](
        self, method: Callable[..., T], shares: Sequence[Any], /, *args: Any, **kwargs: Any
    ) -> Callable[[], list[T]]:
        pairs = zip(self._actors.values(), shares, strict=True)
        calls = [actor.call.remote(method, share, *args, **kwargs) for actor, share in pairs]
        return partial(self._gather, calls, self._supervision.stall_seconds, method)

    def map[S, T](self, method: Callable[[W, S], T], items: Iterable[S]) -> Iterator[tuple[int, T]]:
        waiting, idle = enumerate(items), deque(range(self.size))
        running: dict[Any, int] = {}
        given: dict[int, tuple[int, S]] = {}
        while True:
            while idle and (entry := given.get(idle[0]) or next(waiting, None)):
                given[rank := idle.popleft()] = entry
                running[self._actors[rank].call.remote(method, entry[1])] = rank
            if not running:
                return
            finished = self._first(running, self._supervision.stall_seconds, method)
            idle.appendleft(rank := running.pop(finished))
            try:
                result = self._result(finished, rank)
            except WorkerLost:
                continue  # Its item stays given, and goes to its successor.
            yield given.pop(rank)[0], result

    def lend(self, method: Callable[[W], object], borrowers: "Actors") -> list[Any]:
        """A borrower reads from a worker on its own node, through shared memory, if there is one.

        Other nodes read from one lender each, so that no node sends more than it must.
        """
        lenders = {post.node: rank for rank, post in enumerate(self.posts)}
        far = dict(zip(dict.fromkeys(post.node for post in borrowers.posts), cycle(lenders.values())))
        ranks = [(far | lenders)[post.node] for post in borrowers.posts]
        calls = {rank: self._actors[rank].call.remote(method) for rank in set(ranks)}
        return [calls[rank] for rank in ranks]

    def stop(self) -> None:
        for actor in self._actors.values():
            ray.kill(actor)

    def _spawn(self, ranks: Iterable[int]) -> None:
        makers = self._makers()
        host: Any = ray.remote(num_cpus=0)(_Host)
        for rank in ranks:
            if rank in self._actors:
                ray.kill(self._actors[rank])
            self._actors[rank] = host.options(
                runtime_env={"env_vars": self.posts[rank].environment},
                scheduling_strategy=NodeAffinitySchedulingStrategy(self.posts[rank].node.id, soft=False),
            ).remote(self._log(rank), self._name(rank), makers[rank])
            self._preparation(self._actors[rank])

    def _gather(self, calls: list[Any], seconds: float | None, method: Callable) -> list[Any]:
        """Take results as they come: after one rank fails, the others may wait in a collective for ever."""
        results, pending = {}, {call: rank for rank, call in enumerate(calls)}
        while pending:
            finished = self._first(pending, seconds, method)
            results[finished] = self._result(finished, pending.pop(finished))
        return [results[call] for call in calls]

    def _first(self, pending: dict[Any, int], seconds: float | None, method: Callable) -> Any:
        began = time.monotonic()
        finished, _ = ray.wait(list(pending), timeout=seconds)
        self._supervision.waits[method.__name__] += time.monotonic() - began
        if seconds and not finished:
            nodes = ", ".join(dict.fromkeys(self.posts[rank].node.name for rank in pending.values()))
            self._lose(list(pending.values()), f"gave no answer in {seconds / 60:g} minutes (waiting for {nodes})")
        return finished[0]

    def _result(self, call: Any, rank: int) -> Any:
        try:
            return ray.get(call)
        except RayTaskError as error:
            if isinstance(error.cause, EngineDied):
                self._lose([rank], f"lost its engine: {error.cause}".rstrip("."))
            if isinstance(error.cause, CharterError):
                raise error.cause from None
            if isinstance(error.cause, RayError):  # Most likely its lender died, which that group will find.
                self._lose([rank], f"could not read what it was lent: {type(error.cause).__name__}", replace=False)
            if self._collective:
                self._check_peers()
            self._fail(rank, f"failed: {type(error.cause).__name__}: {error.cause}")
        except RayError as error:
            self._died(rank, error)

    def _check_peers(self) -> None:
        """When one rank dies, the others fail on a broken connection. The death is the cause worth reporting."""
        pings = [actor.call.remote(id) for actor in self._actors.values()]
        for ping in ray.wait(pings, num_returns=self.size, timeout=_DEATH_NOTICE_SECONDS)[0]:
            try:
                ray.get(ping)
            except RayError as error:
                self._died(pings.index(ping), error)

    def _died(self, rank: int, error: RayError) -> NoReturn:
        lines = str(error).strip().splitlines()
        if not isinstance(error, RayActorError):
            self._lose([rank], f"died: {lines[0]}")
        if error.actor_init_failed:
            self._fail(rank, f"could not start: {lines[-1]}")
        self._lose([rank], "died: it was killed, crashed or ran out of memory")

    def _lose(self, ranks: list[int], what: str, replace: bool = True) -> NoReturn:
        supervision = self._supervision
        supervision.deaths += 1
        if supervision.deaths > supervision.restarts:
            self._fail(ranks[0], f"{what}, and restarts={supervision.restarts} allows no more")
        message = self._describe(ranks[0], what)
        log.warning("%s Restart %d of %d.", message, supervision.deaths, supervision.restarts)
        if replace:
            self._spawn(range(self.size) if self._collective else ranks)
        raise WorkerLost(message, self if replace else None) from None

    def _fail(self, rank: int, what: str) -> NoReturn:
        raise CharterError(
            f"{self._describe(rank, what)}\nIts log is {self._log(rank)}. Run the same command again to resume."
        ) from None

    def _describe(self, rank: int, what: str) -> str:
        return f"{self._name(rank)} {what.strip().splitlines()[0].rstrip('.')}."

    def _name(self, rank: int) -> str:
        return f"{self._title.capitalize()} {rank} on {self.posts[rank].node.name}"

    def _log(self, rank: int) -> Path:
        return self._supervision.logs / f"{self._title.replace(' ', '-')}-{rank}.log"
