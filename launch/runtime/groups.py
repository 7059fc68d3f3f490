"""A run's rollout workers and trainers, on this machine or on a cluster's nodes."""

import logging
import os
import secrets
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import cached_property, partial
from pathlib import Path
from tempfile import TemporaryDirectory

import ray
import torch
from ray.exceptions import RayError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from charter.data_prep.errors import CharterError
from charter.launch.cluster.layout import Layout, Seat, everywhere
from charter.launch.cluster.settings import Cluster, Gpu
from charter.launch.privacy import LOOPBACK_ONLY, QUIET
from charter.launch.runtime import private
from charter.launch.runtime.actors import Actors, Post, Supervision
from charter.launch.runtime.nodes import Node, connected, free_port, reserved, this_node
from charter.training import defaults, hardware
from charter.training.rollout.worker import RolloutWorker
from charter.training.trainer import Trainer

log = logging.getLogger(__name__)


class Runtime:
    """Starts Ray and each group of workers when first asked for, and reuses them while their places stay the same.

    With no `cluster` it uses this machine. A cluster with no `ray_address` is a job's, whose Ray is already running.
    """

    def __init__(self, run: Path, restarts: int, cluster: Cluster | None = None) -> None:
        self._run, self._given = run, cluster
        self._supervision = Supervision(run / "logs", restarts, cluster.stall_minutes * 60 if cluster else None)
        self._cleanup = ExitStack()
        self._pool: Actors[RolloutWorker] | None = None
        self._trainers: Actors[Trainer] | None = None

    def close(self) -> None:
        self._cleanup.close()

    @cached_property
    def cluster(self) -> Cluster:
        if self._given:
            return self._given
        if not hardware.gpus():
            return Cluster()
        memory = torch.cuda.get_device_properties(0).total_memory / 2**30
        return Cluster(gpus_per_node=hardware.gpus(), gpu=Gpu(memory_gb=memory))

    @property
    def waits(self) -> dict[str, float]:
        return self._supervision.waits

    def groups(self, layout: Layout) -> tuple[Actors[Trainer] | None, Actors[RolloutWorker] | None]:
        """The workers for a new stage."""
        if self._given and not self._trainers and len(seats := everywhere(self._given)) > 1:
            self._check_network(seats)
        self._supervision.deaths = 0
        busy = (layout.trainers + layout.rollout) if layout.separate else ()
        if layout.rollout:
            posts = self._posts(layout.rollout, busy, LOOPBACK_ONLY)
            if not self._keeps(self._pool, posts):
                self._pool = Actors("rollout worker", lambda: [RolloutWorker] * len(posts), posts, self._supervision)
        trainers = self._trainers_at(layout.trainers, busy) if layout.trainers else None
        return trainers, self._pool if layout.rollout else None

    def _trainers_at(self, seats: Sequence[Seat], busy: Sequence[Seat] = ()) -> Actors[Trainer]:
        posts = self._posts(seats, busy, {} if len({seat.node for seat in seats}) > 1 else LOOPBACK_ONLY)
        if not self._keeps(self._trainers, posts):
            self._trainers = Actors("trainer", partial(self._ranks, posts), posts, self._supervision, collective=True)
        assert self._trainers
        return self._trainers

    @staticmethod
    def _keeps(group: Actors | None, posts: list[Post]) -> bool:
        if group and group.posts != posts:
            group.stop()
        return bool(group and group.posts == posts)

    def _ranks(self, posts: list[Post]) -> list[Callable[[], Trainer]]:
        first = posts[0].node
        if self._given:
            there = NodeAffinitySchedulingStrategy(first.id, soft=False)
            task = ray.remote(free_port).options(num_cpus=0, scheduling_strategy=there)
            try:
                port = ray.get(task.remote(), timeout=self._given.start_minutes * 60)
            except RayError:
                raise CharterError(f"{first.name} no longer answers. Submit the run again to resume.") from None
            rendezvous = f"tcp://{first.address}:{port}"
        else:  # A file, because torch's TCP rendezvous listens on every interface.
            folder = self._cleanup.enter_context(TemporaryDirectory(prefix="charter"))
            rendezvous = Path(folder, secrets.token_hex(4)).as_uri()
        return [partial(Trainer, rank, len(posts), rendezvous) for rank in range(len(posts))]

    def _posts(self, seats: Sequence[Seat], busy: Sequence[Seat], network: dict[str, str]) -> list[Post]:
        """`busy` are all the seats that work at the same time, if they are more than `seats`."""
        neighbours = Counter(seat.node for seat in busy or seats)
        posts = []
        for seat in seats:
            node = self._nodes[seat.node]
            cores = min(node.cores, self.cluster.cpus_per_node or node.cores)
            threads = cores * len(seat.gpus) // len(node.gpus) if node.gpus else cores // neighbours[seat.node]
            interfaces = {name: os.environ.get(name, node.interface) for name in LOOPBACK_ONLY}
            environment = {
                **QUIET,
                **defaults.allocator(on_gpu=bool(node.gpus)),
                **(network or interfaces),
                "HOME": str(Path.home()),
                "OMP_NUM_THREADS": str(max(1, threads)),
                "CUDA_VISIBLE_DEVICES": ",".join(node.gpus[gpu] for gpu in seat.gpus),
                "RAY_EXPERIMENTAL_NOSET_CUDA_VISIBLE_DEVICES": "1",
            }
            posts.append(Post(node, environment))
        return posts

    @cached_property
    def _nodes(self) -> list[Node]:
        self._supervision.logs.mkdir(exist_ok=True)
        if not self._given:
            self._cleanup.enter_context(private.head(self._supervision.logs))
            visible = os.environ.get("CUDA_VISIBLE_DEVICES", ",".join(map(str, range(hardware.gpus()))))
            return [this_node(visible.split(",")[: hardware.gpus()])]
        if self._given.ray_address:
            self._cleanup.enter_context(connected(self._given))
        return self._cleanup.enter_context(reserved(self._given, self._run))

    def _check_network(self, seats: Sequence[Seat]) -> None:
        """Before any model is loaded. A failure here would only happen again, so nothing is restarted."""
        self._supervision.deaths = self._supervision.restarts
        trainers = self._trainers_at(seats)
        try:
            rate = min(trainers.within(self.cluster.start_minutes * 60, Trainer.all_reduce_rate))
        except CharterError as error:
            raise CharterError(f"The nodes cannot all-reduce. Is 'interface' right? {error}") from None
        places = ", ".join(f"{node.name} ({node.interface}, {node.address})" for node in self._nodes)
        log.info("%d ranks all-reduce at %.2g GB/s on %s", len(seats), rate / 2**30, places)
