"""A private Ray on this machine, which lives for one run and contacts nothing outside."""

import logging
import os
import secrets
import shutil
import site
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import ray
from ray._private import ray_constants
from ray.util.placement_group import PlacementGroup, placement_group

from charter.data_prep.errors import CharterError
from charter.launch.privacy import LOOPBACK_ONLY
from charter.launch.runtime.actors import Actors
from charter.training import hardware
from charter.training.rollout.worker import RolloutWorker
from charter.training.trainer import Trainer

# Ray caches its token for the life of the process, so every run that this process starts must use the same one.
_TOKEN = secrets.token_hex(32)
# A socket's path may have 107 bytes at most, and Ray adds about 70 to its temporary folder's.
_MAX_TEMP_PATH = 16


class Runtime:
    """Starts Ray and each group of workers when first asked for, and reuses them from stage to stage.

    Rollout workers and trainers share the devices and take turns, so each group has all the cores.
    """

    def __init__(self, logs: Path) -> None:
        self._logs = logs
        self._cleanup = ExitStack()
        self._temp: Path | None = None
        self._gpus: PlacementGroup | None = None
        self._pool: Actors[RolloutWorker] | None = None
        self._trainers: Actors[Trainer] | None = None

    def close(self) -> None:
        self._cleanup.close()

    def pool(self, workers: int | None) -> Actors[RolloutWorker]:
        if self._pool is None:
            self._start()
            self._pool = self._actors("rollout worker", RolloutWorker, [()] * (workers or hardware.default_workers()))
        return self._pool

    def trainers(self, workers: int | None) -> Actors[Trainer]:
        size = workers or hardware.default_workers()
        if self._trainers is None or self._trainers.size != size:
            if self._trainers:
                self._trainers.stop()
            rendezvous = (self._start() / f"group-{secrets.token_hex(4)}").as_uri()
            self._trainers = self._actors("trainer", Trainer, [(rank, size, rendezvous) for rank in range(size)])
        return self._trainers

    def _actors(self, title: str, cls: type, arguments: list[tuple]) -> Actors:
        if 0 < hardware.gpus() < len(arguments):
            raise CharterError(f"{len(arguments)} {title}s need a GPU each, and this machine has {hardware.gpus()}.")
        environment = {
            "HOME": str(Path.home()),
            "OMP_NUM_THREADS": str(max(1, hardware.cores() // len(arguments))),
            **LOOPBACK_ONLY,
        }
        return Actors(title, cls, arguments, environment, self._gpus, self._logs)

    def _start(self) -> Path:
        if self._temp is None:
            self._temp = self._cleanup.enter_context(_private_ray(self._logs))
            if hardware.gpus():
                self._gpus = placement_group([{"GPU": 1}] * hardware.gpus())
        return self._temp


@contextmanager
def _private_ray(logs: Path) -> Iterator[Path]:
    if ray.is_initialized():
        raise CharterError("Charter starts its own Ray. Call ray.shutdown() first.")
    # Ray reads its loopback switch on import, and the calling program may have imported it first.
    ray_constants.ENABLE_RAY_CLUSTER = False
    parent = tempfile.gettempdir() if len(tempfile.gettempdir().encode()) <= _MAX_TEMP_PATH else "/tmp"
    with tempfile.TemporaryDirectory(prefix="charter", dir=parent, ignore_cleanup_errors=True) as name:
        temp = Path(name)
        # A Ray head asks the clouds' metadata addresses where it is running, unless its home has this file.
        (temp / "ray_bootstrap_config.yaml").write_text("{}")
        (temp / "token").touch(mode=0o600)
        (temp / "token").write_text(_TOKEN)
        try:
            with _environment(RAY_AUTH_MODE="token", RAY_AUTH_TOKEN_PATH=str(temp / "token")):
                with _environment(HOME=name, PYTHONUSERBASE=site.getuserbase()):
                    ray.init(
                        address="local",
                        num_cpus=0,  # Actors ask for none, and Ray would start an idle process for each.
                        num_gpus=hardware.gpus(),
                        include_dashboard=False,
                        log_to_driver=False,
                        logging_level=logging.ERROR,
                        _node_ip_address="127.0.0.1",
                        _temp_dir=name,
                    )
                yield temp
        finally:
            ray.shutdown(wait_for_processes=True)
            for path in temp.glob("session_latest/logs/worker-*"):
                logs.mkdir(exist_ok=True)
                shutil.copy(path, logs / path.name.rpartition("-")[2])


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
