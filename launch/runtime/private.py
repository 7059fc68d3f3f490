"""A private Ray, which lives for one run, has its own ports, folder and token, and contacts nothing outside."""

import os
import secrets
import shutil
import signal
import site
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import ray
from ray._private import ray_constants

from charter.launch.runtime.nodes import LOOPBACK, init_driver, node_name, refuse_if_connected

TOKEN = secrets.token_hex(32)
"""Ray caches its token for the life of the process, so every run that this process starts must use the same one."""
# A socket's path may have 107 bytes at most, and Ray adds about 70 to its temporary folder's.
_MAX_TEMP_PATH = 16
_MIN_STORE_BYTES, _MAX_STORE_BYTES = 2**27, 2**34


@contextmanager
def head(logs: Path, address: str = LOOPBACK, gpus: int = 0, in_job: bool = False) -> Iterator[str]:
    """Start Ray with this process as its driver, and yield the address that other nodes join."""
    refuse_if_connected()
    with _folder(logs, TOKEN) as temp:
        try:
            with _starting(temp, in_job) as started:
                context = init_driver(
                    address="local",
                    num_cpus=0,  # Actors ask for none, and Ray would start an idle process for each.
                    num_gpus=gpus,
                    object_store_memory=_store_bytes(),
                    include_dashboard=False,
                    _memory=_memory_bytes() - _store_bytes(),
                    _node_ip_address=address,
                    _temp_dir=str(temp),
                )
            yield context.address_info["gcs_address"]
        finally:
            family = _family(started) if in_job else []
            ray.shutdown(wait_for_processes=not in_job)
            _kill(family)


@contextmanager
def joined(logs: Path, address: str, gpus: int, head_address: str, token: str) -> Iterator[subprocess.Popen]:
    """Add this node to a job's Ray. Yields a process that ends if the node's Ray does."""
    with _folder(logs, token) as temp:
        options = {
            "address": head_address,
            "node-ip-address": address,
            "temp-dir": temp,
            "num-cpus": 0,
            "num-gpus": gpus,
            "object-store-memory": _store_bytes(),
            "memory": _memory_bytes() - _store_bytes(),
            # 0 lets the system choose. Ray's fixed defaults would clash with another job's on this node.
            **dict.fromkeys(("min-worker-port", "max-worker-port", "dashboard-agent-listen-port"), 0),
        }
        command = [sys.executable, "-m", "ray.scripts.scripts", "start", "--block"]
        command += [f"--{name}={value}" for name, value in options.items()]
        with _starting(temp, in_job=True) as started, (logs / f"ray-{node_name()}.log").open("a") as log:
            joining = os.environ | {ray_constants.ENABLE_RAY_CLUSTERS_ENV_VAR: "1"}
            process = subprocess.Popen(command, env=joining, stdout=log, stderr=log)
        try:
            yield process
        finally:
            _kill(_family(started))


@contextmanager
def _folder(logs: Path, token: str) -> Iterator[Path]:
    parent = tempfile.gettempdir() if len(tempfile.gettempdir().encode()) <= _MAX_TEMP_PATH else "/tmp"
    with tempfile.TemporaryDirectory(prefix="charter", dir=parent, ignore_cleanup_errors=True) as name:
        temp = Path(name)
        # A Ray head asks the clouds' metadata addresses where it is running, unless its home has this file.
        (temp / "ray_bootstrap_config.yaml").write_text("{}")
        (temp / "token").touch(mode=0o600)
        (temp / "token").write_text(token)
        try:
            with _environment(RAY_AUTH_MODE="token", RAY_AUTH_TOKEN_PATH=str(temp / "token")):
                yield temp
        finally:
            with suppress(OSError):  # A full disk is reported by whatever it stopped.
                for part in ("raylet", "gcs_server"):
                    for path in temp.glob(f"session_latest/logs/{part}.*"):
                        shutil.copy(path, logs / f"ray-{node_name()}-{path.name}")


@contextmanager
def _starting(temp: Path, in_job: bool) -> Iterator[list[psutil.Process]]:
    """What Ray's processes inherit. Yields a list that gets those which the block starts.

    SLURM announces a pre-emption by SIGTERM to every process of a job, and the workers must outlive that to save.
    """
    started: list[psutil.Process] = []
    before = set(psutil.Process().children())
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTERM} if in_job else ())
    try:
        with _environment(HOME=str(temp), PYTHONUSERBASE=site.getuserbase()):
            yield started
    finally:
        started += set(psutil.Process().children()) - before
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def _family(processes: list[psutil.Process]) -> list[psutil.Process]:
    family = list(processes)
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            family += process.children(recursive=True)
    return family


def _kill(family: list[psutil.Process]) -> None:
    """Only these. `ray stop` would end other jobs' Ray on this node too."""
    for process in family:
        with suppress(psutil.NoSuchProcess):
            process.kill()


def _memory_bytes() -> int:
    """The allocation's memory, where SLURM states it. Ray would count the whole node's."""
    per_cpu = int(os.environ.get("SLURM_MEM_PER_CPU", 0)) * int(os.environ.get("SLURM_CPUS_ON_NODE", 0))
    return (int(os.environ.get("SLURM_MEM_PER_NODE", 0)) or per_cpu) * 2**20 or psutil.virtual_memory().total


def _store_bytes() -> int:
    """Ray's shared memory holds a bucket of weights and a step's rows."""
    room = shutil.disk_usage("/dev/shm").free // 2 if sys.platform == "linux" else 2**31
    return max(_MIN_STORE_BYTES, min(_memory_bytes() // 8, room, _MAX_STORE_BYTES))


@contextmanager
def _environment(**variables: str) -> Iterator[None]:
    before = {name: os.environ[name] for name in variables if name in os.environ}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name in variables:
            del os.environ[name]
        os.environ.update(before)
