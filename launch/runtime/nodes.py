"""The machines that workers run on: reserving them in Ray, and what each one turns out to have."""

import logging
import os
import signal
import socket
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from ipaddress import ip_address
from pathlib import Path
from typing import Any

import psutil
import ray
from ray._private import ray_constants
from ray.exceptions import AuthenticationError, GetTimeoutError, RayError
from ray.util.placement_group import placement_group, remove_placement_group
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

from charter.data_prep.errors import CharterError
from charter.launch.cluster.settings import Cluster

LOOPBACK = "127.0.0.1"
_CONNECT_SECONDS = 10


@dataclass(frozen=True)
class Node:
    id: str
    name: str
    address: str
    interface: str
    cores: int
    gpus: tuple[str, ...]
    """As CUDA_VISIBLE_DEVICES names them: they need not be numbers, or start at 0."""


def node_name() -> str:
    return os.environ.get("SLURMD_NODENAME") or socket.gethostname()


def address_towards(peer: str, interface: str | None = None) -> str:
    """This node's address on `interface`, or else on the route to `peer`. Nothing is sent."""
    if interface:
        if not (found := _addresses().get(interface)):
            raise CharterError(f"{node_name()} has no interface '{interface}'. It has {', '.join(_addresses())}.")
        return found[0]
    with socket.socket(type=socket.SOCK_DGRAM) as probe:
        probe.connect((peer, 9))
        return probe.getsockname()[0]


def refuse_if_connected() -> None:
    if ray.is_initialized():
        raise CharterError("Charter makes its own connection to Ray. Call ray.shutdown() first.")


def init_driver(**options: Any) -> Any:
    # With this off, Ray looks up no outside route. It is read on import, which the calling program may have done.
    ray_constants.ENABLE_RAY_CLUSTER = False
    handler = signal.getsignal(signal.SIGTERM)
    try:
        return ray.init(log_to_driver=False, logging_level=logging.ERROR, **options)
    finally:
        if callable(handler):
            with suppress(ValueError):  # Off the main thread, where Ray has not replaced it either.
                signal.signal(signal.SIGTERM, handler)


def this_node(gpus: list[str] | None = None, run: Path | None = None) -> Node:
    """Called in a Ray driver or task. By default it has the GPUs that Ray gave it."""
    if run and not (run / "recipe.yaml").exists():
        raise CharterError(f"{node_name()} cannot see {run}. Choose an --out that every node shares.")
    address = ray.util.get_node_ip_address()
    interfaces = (name for name, own in _addresses().items() if address in own)
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return Node(
        id=ray.get_runtime_context().get_node_id(),
        name=node_name(),
        address=address,
        interface=next(interfaces, "lo"),
        cores=min(cores, int(os.environ.get("SLURM_CPUS_ON_NODE", cores))),
        gpus=tuple(sorted(map(str, ray.get_gpu_ids())) if gpus is None else gpus),
    )


def free_port() -> int:
    with socket.create_server((ray.util.get_node_ip_address(), 0)) as server:
        return server.getsockname()[1]


@contextmanager
def reserved(cluster: Cluster, run: Path) -> Iterator[list[Node]]:
    """Hold the nodes and GPUs of `cluster` in the Ray that this process is connected to."""
    bundle = {"GPU": cluster.gpus_per_node, "CPU": (cluster.ray_address and cluster.cpus_per_node) or 0}
    bundle = {name: count for name, count in bundle.items() if count}
    group = placement_group([bundle | {"memory": 1}] * cluster.nodes, "STRICT_SPREAD")
    survey: Any = ray.remote(num_cpus=0, num_gpus=cluster.gpus_per_node, max_calls=1, max_retries=0)(this_node)
    places = (PlacementGroupSchedulingStrategy(group, index) for index in range(cluster.nodes))
    surveys = [survey.options(scheduling_strategy=place).remote(run=run) for place in places]
    try:
        nodes = ray.get(surveys, timeout=cluster.start_minutes * 60)
    except GetTimeoutError:
        raise CharterError(_shortfall(cluster, bundle)) from None
    except RayError as error:
        cause = getattr(error, "cause", error)
        raise CharterError(str(cause) if isinstance(cause, CharterError) else f"A node failed: {cause}") from None
    yield sorted(nodes, key=lambda node: ip_address(node.address))
    remove_placement_group(group)


@contextmanager
def connected(cluster: Cluster) -> Iterator[None]:
    """Use a Ray that somebody else started, with their token, and leave it running."""
    assert cluster.ray_address
    refuse_if_connected()
    host, _, port = cluster.ray_address.rpartition(":")
    try:
        socket.create_connection((host, int(port)), _CONNECT_SECONDS).close()  # Ray would try for many minutes.
        init_driver(address=cluster.ray_address, _node_ip_address=address_towards(host, cluster.interface))
    except (OSError, AuthenticationError) as error:
        raise CharterError(
            f"Cannot use the Ray at {cluster.ray_address}: {str(error).splitlines()[0]}\n"
            "Run this on one of its nodes, with its token in RAY_AUTH_TOKEN_PATH."
        ) from None
    try:
        yield
    finally:
        ray.shutdown()


def _addresses() -> dict[str, list[str]]:
    every = psutil.net_if_addrs().items()
    return {name: found for name, own in every if (found := [a.address for a in own if a.family == socket.AF_INET])}


def _shortfall(cluster: Cluster, bundle: dict[str, int]) -> str:
    wanted = "".join(f", {count} {name}s each" for name, count in bundle.items())
    alive = [node["NodeManagerAddress"] for node in ray.nodes() if node["Alive"]]
    free = "".join(f", {ray.available_resources().get(name, 0):g} free {name}s in all" for name in bundle)
    return (
        f"After start_minutes={cluster.start_minutes:g}, Ray lacks what the run needs: {cluster.nodes} nodes{wanted}. "
        f"It has {len(alive)} ({', '.join(alive)}){free}."
    )
