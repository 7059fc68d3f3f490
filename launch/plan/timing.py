"""A stage's time, from its arithmetic and the bytes that it moves. It is worked out at a good and a poor pace."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from charter.data_prep.settings import API, DataStage, GenerateSettings, GrowthStage, JudgeSettings, ReviseSettings
from charter.launch.plan.demand import Demand
from charter.launch.plan.memory import cache_bytes, token_bytes
from charter.launch.plan.models import BYTES
from charter.launch.plan.records import GB, Time
from charter.launch.plan.roles import Role
from charter.training import defaults
from charter.training.evaluation.settings import EvaluateSettings
from charter.training.models.shape import ModelShape
from charter.training.settings import PpoSettings


@dataclass(frozen=True)
class Pace:
    of_peak: float
    """The share of the hardware's stated rates that is reached."""
    prompt_tokens: int
    answer_share: float
    """Of `max_new_tokens`."""
    copy_gb_per_second: float
    """To and from storage for each node, and from the trainers to the rollout workers."""
    layer_seconds: float
    """The least that a layer takes in a step of decoding, since Python launches its kernels one by one."""
    request_seconds: float
    """An `api:` model's."""


GOOD, POOR = Pace(0.5, 50, 0.3, 2, 1e-4, 1), Pace(0.15, 400, 1, 0.5, 1e-3, 10)
CORES, CORE_FLOPS, CORE_GB_PER_SECOND = 8, 10**11, 10
ROW_ANSWER_TOKENS = 512
"""Stands for `max_new_tokens` in the rows that a stage is given."""
_IN_NODE_GB_PER_SECOND, _OFFLOAD_GB_PER_SECOND = 300, 20
_TASK_TOKENS = 64


class _Seconds(NamedTuple):
    total: float
    to_stop: float
    """The step or shard under way, and a checkpoint."""


def duration(demand: Demand, api_concurrency: int) -> tuple[Time, list[str]]:
    """The time range, and any warning."""
    cluster = demand.cluster
    low, high = (_Clock(demand, pace, api_concurrency).stage() for pace in (GOOD, POOR))
    jobs = [max(1, math.ceil(own.total / (cluster.seconds - cluster.save_seconds))) for own in (low, high)]
    time = Time(low_seconds=round(low.total), high_seconds=round(high.total), low_jobs=jobs[0], high_jobs=jobs[1])
    if (to_stop := math.sqrt(low.to_stop * high.to_stop)) <= cluster.save_seconds:
        return time, []
    work = "A step and a checkpoint take" if demand.steps else "A shard takes"
    smaller = "a smaller step" if demand.steps else "a smaller shard_size"
    return time, [
        f"{work} about {to_stop / 60:.1f} min, and a job is told to save {cluster.save_seconds / 60:g} min before its "
        f"limit, so it will probably lose work there. Raise cluster.save_minutes, or use {smaller}."
    ]


@dataclass(frozen=True)
class _Clock:
    demand: Demand
    pace: Pace
    api_concurrency: int

    def stage(self) -> _Seconds:
        demand, stage = self.demand, self.demand.stage
        sampled = BYTES[demand.dtype] * sum(shape.parameters for shapes in demand.sampled for shape in shapes)
        loading = self._copy(sampled + sum(role.weight_bytes for role in demand.roles))
        if isinstance(stage, DataStage) and not demand.roles:
            return self._data(stage, loading)
        made = demand.roles[0]
        row = min(made.row_tokens, self.pace.prompt_tokens + (1 + made.scores) * self._answer(ROW_ANSWER_TOKENS))
        if not demand.steps:
            return _Seconds(loading + self._passes(made, demand.rows * row, learning=False), 0)
        if isinstance(stage, PpoSettings):
            step = self._ppo_step(stage)
        else:
            step = self._passes(made, min(demand.rows, made.batch_rows) * row, learning=True)
        checkpoint = self._copy(sum(role.checkpoint_bytes for role in demand.roles) / demand.cluster.nodes)
        saving = math.ceil(demand.steps / made.settings.checkpoint_every) * checkpoint
        exporting = (1 + demand.snapshots) * self._copy(made.weight_bytes)
        return _Seconds(loading + demand.steps * step + saving + exporting, step + checkpoint)

    def _data(self, stage: DataStage, loading: float) -> _Seconds:
        calls, sequences, new = _requests(stage)
        rows = self.demand.rows
        if stage.kind == "self_instruct":  # One request lists several tasks.
            rows = math.ceil(rows / max(1, self._answer(new) / _TASK_TOKENS))
        size = min(rows, stage.shard_size)
        at_once = math.ceil((stage.round_size if isinstance(stage, GrowthStage) else rows) / size)
        waves = math.ceil(rows / size / min(at_once, len(self.demand.layout.rollout)))
        # A judge or a critic reads two answers after the prompt.
        reads = isinstance(stage, JudgeSettings | ReviseSettings)
        prompt = self.pace.prompt_tokens + 2 * reads * self._answer(ROW_ANSWER_TOKENS)
        times = [self._sample(shapes, size * sequences, prompt, self._answer(new)) for shapes in self.demand.sampled]
        if any(name.startswith(API) for name in stage.models().values()):
            times.append(size * sequences * self.pace.request_seconds / self.api_concurrency)
        turns = calls * (len(times) if isinstance(stage, EvaluateSettings) else 1)
        shard = max(times) * calls
        return _Seconds(loading + waves * max(times) * turns, shard)

    def _ppo_step(self, stage: PpoSettings) -> float:
        demand, new = self.demand, self._answer(stage.max_new_tokens)
        each = math.ceil(stage.episodes / len(demand.layout.rollout))
        sampling = self._sample(demand.sampled[0], each, self.pace.prompt_tokens, new)
        policy, row = demand.roles[0], min(stage.max_length, self.pace.prompt_tokens + new)
        learners = [role for role in demand.roles if role.trains]
        # The reference, the reward model and any critic each read the episodes once.
        readers = [policy, *(role for role in demand.roles if role.scores)]
        training = sum(self._passes(role, stage.episodes * row, learning=False) for role in readers)
        batch = min(stage.episodes, stage.trainer.batch_size)
        updates = stage.ppo_epochs * stage.episodes / batch
        training += updates * sum(self._passes(role, batch * row, learning=True) for role in learners)
        return self._copy(policy.weight_bytes) + (max(sampling, training) if stage.overlap else sampling + training)

    def _passes(self, role: Role, tokens: float, learning: bool) -> float:
        """Reading `tokens` on the whole group, or one optimiser step on them."""
        cluster, settings = self.demand.cluster, role.settings
        # A pass costs 2 operations a weight and token. Backward costs one pass for inputs, and one for weights.
        passes = 1 + learning * (1 + (settings.lora is None) + settings.gradient_checkpointing)
        flops, _ = self._rates(role.ranks, role.size)
        seconds = 2 * passes * role.parameters * tokens / flops
        batches = math.ceil(tokens / role.ranks / role.pass_tokens)
        moved = (role.stage == 3) * (1 + learning) * batches * role.weight_bytes
        moved += learning * role.trained * (4 * (batches if role.stage > 1 else 2) + role.size * (0 < role.stage < 3))
        spread = len({seat.node for seat in self.demand.layout.trainers}) > 1
        link = cluster.network_gb_per_second if spread else _IN_NODE_GB_PER_SECOND
        seconds += (role.ranks > 1) * moved / (link * GB * self.pace.of_peak)
        offloaded = learning * role.resident().host * self.demand.on_gpu
        return seconds + offloaded / (_OFFLOAD_GB_PER_SECOND * GB * self.pace.of_peak)

    def _sample(self, shapes: list[ModelShape], sequences: int, prompt: float, new: float) -> float:
        """One worker's time for `sequences`, with the largest of its models."""
        demand, shape, size = self.demand, max(shapes, key=lambda s: s.parameters), BYTES[self.demand.dtype]
        workers, split = len(demand.layout.rollout), demand.layout.tensor_parallel
        flops, bandwidth = (rate / workers for rate in self._rates(workers * split, size))
        row_bytes = (prompt + new) * token_bytes(demand, shape)
        room = cache_bytes(demand, shapes) / len(shapes) / (2 if demand.rollout.engine == "native" else 1)
        batch = max(1, min(sequences, demand.rollout.max_batch, room // row_bytes))
        # Each step of decoding reads all the weights, and on average most of each row's keys and values.
        read = (size * shape.parameters + batch * row_bytes * split) / bandwidth
        step = max(read, 2 * shape.parameters * batch / flops, shape.layers * self.pace.layer_seconds)
        prefill = 2 * shape.parameters * sequences * prompt / flops
        reloading = math.ceil(sequences * prompt / defaults.pass_tokens(demand.on_gpu)) * read
        return max(prefill, reloading) + math.ceil(sequences / batch) * new * step

    def _rates(self, devices: int, size: int) -> tuple[float, float]:
        """Operations and bytes a second, over `devices` GPUs or over the cores of as many nodes."""
        cluster, share = self.demand.cluster, self.pace.of_peak
        if cluster.gpus:  # The stated rate is bfloat16's. Float32 does not use the tensor cores.
            flops = cluster.gpu.tflops * 1e12 / (16 if size == 4 else 1)
            return share * devices * flops, share * devices * cluster.gpu.memory_gb_per_second * GB
        cores = min(devices, cluster.nodes) * (cluster.cpus_per_node or CORES)
        return share * cores * CORE_FLOPS, share * cores * CORE_GB_PER_SECOND * GB

    def _answer(self, limit: int) -> float:
        return self.pace.answer_share * limit

    def _copy(self, size: float) -> float:
        return size / (self.pace.copy_gb_per_second * GB)


def _requests(stage: DataStage) -> tuple[int, int, int]:
    """The calls that a shard makes in turn, the sequences that a row adds to each, and their limit of new tokens."""
    if isinstance(stage, JudgeSettings):
        writes = "reasoned" in (stage.mode, *stage.modes.values()) or getattr(stage, "derive", False)
        return 1, 2 * stage.principles, stage.max_new_tokens * writes
    calls = 1 + 2 * stage.rounds if isinstance(stage, ReviseSettings) else 1 + (stage.kind == "red_team")
    return calls, stage.n if isinstance(stage, GenerateSettings) else 1, stage.max_new_tokens
