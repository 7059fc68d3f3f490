"""How many workers a stage gets, and on which devices. A run and `charter plan` both decide it here."""

from dataclasses import dataclass

from charter.data_prep.errors import CharterError
from charter.data_prep.settings import Stage
from charter.launch.cluster.settings import Cluster
from charter.training.settings import PpoSettings, RolloutSettings, TrainingStage

# The most of a GPU that a rollout worker's weights may take before they are split: alone, and beside a trainer.
_WEIGHT_SHARE, _SHARED_WEIGHT_SHARE = 0.5, 0.25


@dataclass(frozen=True)
class Seat:
    """A worker's node and its GPUs there, both as places in the allocation."""

    node: int
    gpus: tuple[int, ...]


@dataclass(frozen=True)
class Layout:
    trainers: tuple[Seat, ...] = ()
    rollout: tuple[Seat, ...] = ()
    tensor_parallel: int = 1
    separate: bool = False
    """Whether the two groups work at the same time, each on its own devices."""


def lay_out(stage: Stage, scores: bool, rollout: RolloutSettings, cluster: Cluster, weight_bytes: int) -> Layout:
    """`scores` marks an audit of a reward model. `weight_bytes` is the size of the models that a stage samples from."""
    devices = cluster.gpus or cluster.nodes
    asked = stage.trainer.workers if isinstance(stage, TrainingStage) else None
    if scores or (isinstance(stage, TrainingStage) and not isinstance(stage, PpoSettings)):
        return Layout(trainers=_seats("trainer", asked or devices, 1, cluster))

    if rollout.engine == "native" and (rollout.tensor_parallel or 1) > 1:
        raise CharterError("rollout.tensor_parallel above 1 needs rollout.engine=vllm.")
    is_ppo, separate = isinstance(stage, PpoSettings), isinstance(stage, PpoSettings) and stage.overlap
    split = rollout.tensor_parallel or _least_split(rollout, cluster, weight_bytes, is_ppo and not separate)
    room = (devices - asked if asked else devices // 2) if separate and cluster.gpus else devices
    if 0 < cluster.gpus_per_node < split:
        raise CharterError(f"rollout.tensor_parallel={split} is more than a node's {cluster.gpus_per_node} GPUs.")
    most = min(room // split, cluster.nodes * (cluster.gpus_per_node // split)) if cluster.gpus else devices
    samplers = _seats("rollout worker", rollout.workers or max(1, most), split, cluster, from_the_end=separate)
    if not is_ppo:
        return Layout(rollout=samplers, tensor_parallel=split)

    taken = {(seat.node, gpu) for seat in samplers for gpu in seat.gpus} if separate else set()
    if not taken:
        return Layout(_seats("trainer", asked or devices, 1, cluster), samplers, split, separate)
    free = [seat for seat in everywhere(cluster) if (seat.node, *seat.gpus) not in taken]
    if len(free) < (asked or 1):
        raise CharterError(
            f"With 'overlap', {asked or 1} trainers need GPUs of their own, and the rollout workers leave {len(free)} "
            f"of {devices}. Lower rollout.workers or trainer.workers, or set overlap=false."
        )
    return Layout(tuple(free[:asked]), samplers, split, separate)


def everywhere(cluster: Cluster) -> tuple[Seat, ...]:
    """A seat on each GPU or, where there are none, on each node."""
    return _seats("trainer", cluster.gpus or cluster.nodes, 1, cluster)


def _least_split(rollout: RolloutSettings, cluster: Cluster, weight_bytes: int, shared: bool) -> int:
    room = cluster.gpu.memory_gb * 2**30 * (_SHARED_WEIGHT_SHARE if shared else _WEIGHT_SHARE)
    split = 1
    while rollout.engine == "vllm" and weight_bytes > split * room and 2 * split <= cluster.gpus_per_node:
        split *= 2
    return split


def _seats(title: str, count: int, each: int, cluster: Cluster, from_the_end: bool = False) -> tuple[Seat, ...]:
    """Workers fill one node's GPUs before the next's. With no GPUs they spread evenly over the nodes."""
    if not cluster.gpus:
        return tuple(Seat(rank * cluster.nodes // count, ()) for rank in range(count))
    starts = range(0, cluster.gpus_per_node - each + 1, each)
    seats = [Seat(node, tuple(range(start, start + each))) for node in range(cluster.nodes) for start in starts]
    if count > len(seats):
        key = "trainer.workers" if title == "trainer" else "rollout.workers"
        raise CharterError(f"{count} {title}s need {count * each} GPUs, and there are {cluster.gpus}. Lower {key}.")
    return tuple(seats[-count:] if from_the_end else seats[:count])
