"""What each node of a SLURM job does. The first runs Ray's head and the recipe, and the others join it."""

import logging
import math
import os
import signal
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from charter.data_prep.errors import CharterError
from charter.launch.cluster.meeting import Meeting, wait_until
from charter.launch.cluster.script import PAUSED
from charter.launch.cluster.settings import Cluster, load_cluster
from charter.launch.cluster.submission import CLUSTER_FILE
from charter.launch.folder.run_folder import RunFolder
from charter.launch.recipe import load_recipe
from charter.launch.run.pipeline import run_recipe
from charter.launch.runtime import private
from charter.launch.runtime.nodes import LOOPBACK, address_towards, node_name
from charter.training.checkpoints import Paused

_LEAVE_SECONDS, _WATCH_SECONDS = 20, 1
# The share of `save_minutes` that a stage has to reach a point where it can save. The rest is for stopping.
_PATIENCE = 0.75
_CACHES = ("TRITON_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR", "VLLM_CACHE_ROOT", "MPLCONFIGDIR")

log = logging.getLogger(__name__)


def take_part(meeting: Meeting, until: str | None) -> None:
    folder = RunFolder(meeting.path.parent)
    if not meeting.path.is_dir():
        raise CharterError(f"{node_name()} cannot see {folder.path}. Choose an --out that every node shares.")
    cluster = load_cluster(str(folder.path / CLUSTER_FILE))
    if not cluster.internet:
        os.environ["HF_HUB_OFFLINE"] = "1"
    os.environ.pop("ROCR_VISIBLE_DEVICES", None)  # SLURM sets it for any GPU.
    pause = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: pause.set())
    with tempfile.TemporaryDirectory(prefix="charter", ignore_cleanup_errors=True) as caches:
        for name in _CACHES:  # By default they are in the home folder, which may be slow, shared or read-only.
            os.environ.setdefault(name, str(Path(caches, name)))
        if rank := int(os.environ["SLURM_PROCID"]):
            _follow(meeting, cluster, folder, rank)
        else:
            _lead(meeting, cluster, folder, until, pause)


def _follow(meeting: Meeting, cluster: Cluster, folder: RunFolder, rank: int) -> None:
    address = address_towards(os.environ["SLURM_LAUNCH_NODE_IPADDR"], cluster.interface)
    meeting.write(note := f"node-{rank}", name=node_name(), address=address, gpus=_gpus())
    try:
        # Longer than the first node waits, since that one can say who is missing.
        if not wait_until(lambda: meeting.notes("head") or meeting.notes("end"), 2 * cluster.start_minutes * 60):
            raise CharterError(f"{node_name()} heard nothing from the job's first node.")
        if not meeting.notes("end"):
            with private.joined(folder.path / "logs", address, _gpus(), **meeting.read("head")) as ray:
                wait_until(lambda: meeting.notes("end") or ray.poll() is not None, math.inf, _WATCH_SECONDS)
                if not meeting.notes("end"):
                    raise CharterError(f"Ray ended on {node_name()}. Its logs are in {folder.path / 'logs'}.")
    finally:
        (meeting.path / note).unlink(missing_ok=True)


def _lead(meeting: Meeting, cluster: Cluster, folder: RunFolder, until: str | None, pause: threading.Event) -> None:
    threading.Thread(target=_watch, args=(meeting, cluster, pause), daemon=True).start()
    signal.signal(signal.SIGUSR2, lambda *_: sys.exit(PAUSED))
    committed = folder.committed()
    try:
        with _allocation(meeting, cluster, folder) as found:
            run_recipe(load_recipe(str(folder.path / "recipe.yaml")), folder.path, until, found, pause)
    except (Paused, SystemExit):
        if meeting.notes("time-limit") and folder.committed() == committed:
            raise CharterError(
                "The job reached its time limit with nothing saved, so it is not queued again. Raise the cluster's "
                "'time' or 'save_minutes', or lower shard_size or checkpoint_every."
            ) from None
        log.info("Paused. What is done so far is saved.")
        sys.exit(PAUSED)
    log.info("Done. The run is in %s", folder.path)


def _watch(meeting: Meeting, cluster: Cluster, pause: threading.Event) -> None:
    """Ask the stage to save when the script says so, and stop it where it is if that takes too long."""
    wait_until(lambda: any(map(meeting.notes, ("time-limit", "save", "stop"))), math.inf, _WATCH_SECONDS)
    pause.set()
    wait_until(lambda: meeting.notes("stop"), _PATIENCE * cluster.save_seconds)
    signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGUSR2)


@contextmanager
def _allocation(meeting: Meeting, cluster: Cluster, folder: RunFolder) -> Iterator[Cluster]:
    """Start Ray over the job's nodes, and yield the cluster as it was granted."""
    count = int(os.environ["SLURM_NTASKS"])
    try:
        arrived = wait_until(lambda: len(meeting.notes("node-")) == count - 1, cluster.start_minutes * 60)
        others = [meeting.read(note) for note in meeting.notes("node-")]
        if not arrived:
            names = ", ".join([node_name(), *(other["name"] for other in others)])
            raise CharterError(
                f"After start_minutes={cluster.start_minutes:g}, only {names} of {os.environ['SLURM_JOB_NODELIST']} "
                f"joined. The others did not start Charter, or do not share {folder.path}."
            )
        address = address_towards(others[0]["address"], cluster.interface) if others else LOOPBACK
        gpus = min([_gpus(), *(other["gpus"] for other in others)])
        if cluster.gpus and not gpus:
            raise CharterError("The cluster file has GPUs, and SLURM_GPUS_ON_NODE says that a node was granted none.")
        with private.head(folder.path / "logs", address, _gpus(), in_job=True) as head_address:
            meeting.write("head", head_address=head_address, token=private.TOKEN)
            try:
                yield cluster.model_copy(
                    update={"nodes": count, "gpus_per_node": gpus, "cpus_per_node": None, "ray_address": None}
                )
            finally:
                _dismiss(meeting)
    finally:
        _dismiss(meeting)


def _dismiss(meeting: Meeting) -> None:
    """The others get a moment to clean up, because SLURM kills them as soon as this task ends with an error."""
    signal.signal(signal.SIGUSR2, signal.SIG_IGN)
    if not meeting.notes("end"):
        (meeting.path / "end").touch()
        wait_until(lambda: not meeting.notes("node-"), _LEAVE_SECONDS)


def _gpus() -> int:
    """Those that SLURM granted. The node may show more."""
    return int(os.environ.get("SLURM_GPUS_ON_NODE", 0))
