"""What a plan says. A GB is 2**30 bytes."""

from pydantic import BaseModel, ConfigDict

GB = 2**30


class _Frozen(BaseModel):
    model_config = ConfigDict(frozen=True)


class Placement(_Frozen):
    nodes: int
    trainers: int
    zero_stage: int | None
    rollout_workers: int
    tensor_parallel: int
    separate: bool
    """Whether the two groups work at the same time, each on its own devices."""


class Memory(_Frozen):
    """Peaks. A limit is None where the cluster file gives none."""

    gpu_gb: float
    """On the fullest GPU."""
    gpu_limit_gb: float | None
    host_gb: float
    """On the fullest node."""
    host_limit_gb: float | None
    disk_gb: float
    """With all that the earlier stages left."""
    disk_limit_gb: float | None
    trainer_gb: float
    """One trainer's tensors on its GPU or, with no GPUs, its whole process."""
    rollout_gb: float
    """The same for a rollout worker."""


class Time(_Frozen):
    low_seconds: float
    high_seconds: float
    low_jobs: int
    high_jobs: int


class StagePlan(_Frozen):
    """A stage whose workers cannot be placed has no figures."""

    name: str
    kind: str
    fits: bool
    rows: int
    placement: Placement | None = None
    memory: Memory | None = None
    time: Time | None = None
    problems: list[str] = []
    """Why it does not fit, and the remedy."""
    warnings: list[str] = []


class Plan(_Frozen):
    fits: bool
    stages: list[StagePlan]
    assumptions: list[str]

    @property
    def problems(self) -> list[str]:
        return [f"{stage.name}: {problem}" for stage in self.stages for problem in stage.problems]
