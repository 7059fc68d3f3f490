"""A stage's peak memory: what each worker holds in each phase, added up on the fullest GPU and the fullest node."""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from charter.data_prep.settings import JudgeSettings
from charter.launch.plan.demand import Demand
from charter.launch.plan.models import BYTES
from charter.launch.plan.records import GB, Memory
from charter.launch.plan.roles import Use, pass_bytes
from charter.training import defaults
from charter.training.evaluation.settings import EvaluateSettings
from charter.training.models.shape import ModelShape
from charter.training.settings import PpoSettings

SLACK = 1.1
"""What an allocator holds for each byte of a pass's tensors, since freed blocks do not always suit the next."""
GPU_RESERVE = 3 * GB
"""CUDA contexts and NCCL's buffers, for the trainer and the rollout worker together."""
PROCESS = {False: 0.5 * GB, True: 3 * GB}
"""A worker's Python and libraries in host memory, by whether it has a GPU."""
NODE_RESERVE = 1 * GB
"""Ray, and the driver."""
_RECORD_BYTES = 4096


class _Phase(NamedTuple):
    trainer: Use
    sampler: Use
    """Its device bytes are those on each of its GPUs."""
    first_rank: float = 0
    """More host memory, on one trainer."""


def peaks(demand: Demand, disk_before: float) -> Memory:
    cluster, layout, process = demand.cluster, demand.layout, PROCESS[demand.on_gpu]
    trainers, samplers = (Counter(seat.node for seat in seats) for seats in (layout.trainers, layout.rollout))
    phases = list(_phases(demand))

    def on_host(use: Use, processes: int = 1) -> float:
        return processes * process + use.host + (0 if demand.on_gpu else use.device)

    def on_node(phase: _Phase, node: int) -> float:
        # Workers outlive their stage, so those of the kind that this one does not use may be there, idle.
        idle = 0 if trainers and samplers else max(1, cluster.gpus_per_node) * process
        own = trainers[node] * on_host(phase.trainer) + samplers[node] * on_host(phase.sampler, layout.tensor_parallel)
        return NODE_RESERVE + idle + own + (node == 0) * phase.first_rank

    def on_gpu(phase: _Phase) -> float:
        both = phase.trainer.device, phase.sampler.device
        return GPU_RESERVE + (max(both) if layout.separate else sum(both))

    if demand.on_gpu:
        trainer, sampler = max(p.trainer.device for p in phases), max(p.sampler.device for p in phases)
    else:
        trainer, sampler = (
            max(on_host(p.trainer) + p.first_rank for p in phases),
            max(on_host(p.sampler) for p in phases),
        )
    return Memory(
        gpu_gb=demand.on_gpu * max(map(on_gpu, phases)) / GB,
        gpu_limit_gb=cluster.gpu.memory_gb if demand.on_gpu else None,
        host_gb=max(on_node(phase, node) for phase in phases for node in trainers | samplers) / GB,
        host_limit_gb=cluster.memory_gb,
        disk_gb=(disk_before + _disk_peak(demand)) / GB,
        disk_limit_gb=cluster.disk_gb,
        trainer_gb=bool(trainers) * trainer / GB,
        rollout_gb=bool(samplers) * sampler / GB,
    )


def disk_left(demand: Demand) -> float:
    """What stays once the stage is done."""
    return demand.roles[0].weight_bytes * (1 + demand.snapshots) if demand.steps else demand.rows * _RECORD_BYTES


def token_bytes(demand: Demand, shape: ModelShape) -> float:
    """One token's keys and values, on each of a rollout worker's GPUs. The native engine keeps its last state too."""
    split = min(demand.layout.tensor_parallel, shape.kv_heads or shape.heads) if demand.on_gpu else 1
    last = shape.width * (demand.rollout.engine == "native")
    return BYTES[demand.dtype] * (2 * shape.layers * shape.kv_width / split + last)


def cache_bytes(demand: Demand, shapes: list[ModelShape]) -> float:
    """The cache of keys and values on each of a rollout worker's GPUs, when it is full."""
    trainers = 0 if demand.layout.separate else _resident(demand).device
    free = demand.cluster.gpu.memory_gb * GB - GPU_RESERVE - trainers - _weights(demand, shapes).device
    default: float = defaults.cache_bytes(int(free) if demand.on_gpu else None)
    if demand.rollout.engine == "vllm" and demand.on_gpu:  # It is sized before Adam's two moments exist.
        on_device = (role for role in demand.roles if role.trains and role.settings.offload == "none")
        moments = bool(trainers) * sum(8 * role.trained / (role.ranks if role.stage else 1) for role in on_device)
        default = defaults.vllm_cache_share(bool(trainers), len(shapes) > 1) * (free + moments)
    given = (demand.rollout.cache_gb or 0) * GB or default
    # The native engine holds a sequence twice: in the prefix cache, and in the row that is being decoded.
    copies = 2 if demand.rollout.engine == "native" else 1
    sequence = copies * sum(demand.longest(shape) * token_bytes(demand, shape) for shape in shapes)
    if isinstance(demand.stage, PpoSettings) and not demand.on_gpu:  # Pages that one step never writes cost nothing.
        given = min(given, sequence * -(-demand.stage.episodes // len(demand.layout.rollout)))
    return max(given, sequence)


def _phases(demand: Demand) -> Iterator[_Phase]:
    resident, on_gpu = _resident(demand), demand.on_gpu
    awake = [_sampling(demand, shapes) for shapes in demand.sampled]
    yield from (_Phase(resident, use) for use in awake or [Use()])
    if not demand.roles:
        return
    waiting = Use()
    if awake:
        waiting = awake[0] if demand.layout.separate else Use(host=_weights(demand, demand.sampled[0]).host)
    for role in demand.roles:
        work = role.working(on_gpu)
        yield _Phase(resident + Use(SLACK * work.device, work.host), waiting)
        if role.stage < 3 and on_gpu:  # Every rank loads the whole model before it moves it to its GPU.
            yield _Phase(resident + Use(host=role.weight_bytes), Use())
        if role.trains and on_gpu:  # A checkpoint goes through host memory, a float32 tensor at a time.
            yield _Phase(resident + Use(host=4 * role.trained / role.ranks), waiting)
    if (made := demand.roles[0]).trains:
        bucket = max(defaults.TRANSFER_BUCKET_BYTES, made.size * made.shape.embedding_parameters)
        yield _Phase(resident + Use(bucket), waiting, min(made.weight_bytes, defaults.EXPORT_FILE_BYTES))


def _resident(demand: Demand) -> Use:
    return sum((role.resident() for role in demand.roles), Use())


def _weights(demand: Demand, shapes: list[ModelShape]) -> Use:
    """A rollout worker's weights: split over its GPUs, or whole in host memory as it loads or sleeps."""
    whole = BYTES[demand.dtype] * sum(shape.parameters for shape in shapes)
    return Use(whole / (demand.layout.tensor_parallel if demand.on_gpu else 1), whole)


def _sampling(demand: Demand, shapes: list[ModelShape]) -> Use:
    weights, tokens = _weights(demand, shapes), defaults.pass_tokens(demand.on_gpu)
    # Sampling projects one token of each row through the vocabulary, and scoring may project them all.
    projected = tokens if isinstance(demand.stage, JudgeSettings | EvaluateSettings) else demand.rollout.max_batch
    work = max(pass_bytes(shape, BYTES[demand.dtype], tokens, projected) for shape in shapes)
    working = cache_bytes(demand, shapes) + SLACK * work
    if not demand.on_gpu and (demand.dtype, demand.rollout.engine) == ("bfloat16", "native"):
        # A model is held twice while its weights are put in oneDNN's layout, and new ones arrive in a bucket.
        twice = BYTES[demand.dtype] * max(shape.parameters for shape in shapes)
        working = max(working, twice + defaults.TRANSFER_BUCKET_BYTES * isinstance(demand.stage, PpoSettings))
    return Use(weights.device + working, weights.host * demand.on_gpu)


def _disk_peak(demand: Demand) -> float:
    """A checkpoint is deleted only when the next is complete, and the last only after the model is exported."""
    if not demand.steps:
        return 2 * disk_left(demand)  # The shards, and the file that joins them.
    made, checkpoint = demand.roles[0], sum(role.checkpoint_bytes for role in demand.roles)
    second = checkpoint if demand.steps > made.settings.checkpoint_every else 0
    best = checkpoint * (getattr(demand.stage, "keep", "last") != "last")
    return disk_left(demand) + best + checkpoint + max(0, second - made.weight_bytes)
