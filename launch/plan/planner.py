"""Planning each stage in turn, and stating what that takes for granted."""

import math
from functools import partial

from charter.data_prep.errors import CharterError
from charter.launch.cluster.settings import Cluster
from charter.launch.plan import memory, timing
from charter.launch.plan.demand import LONGEST_PROMPT, Case, Demand, default_dtype, demand
from charter.launch.plan.models import BYTES, Models
from charter.launch.plan.records import GB, Memory, Placement, Plan, StagePlan
from charter.launch.plan.remedies import Change, changed, remedy
from charter.launch.plan.rows import ASSUMED_ROWS, Rows
from charter.launch.recipe import Recipe


def plan(recipe: Recipe, cluster: Cluster) -> Plan:
    """`recipe.rollout` must already have the cluster's defaults in it."""
    models, rows = Models(recipe), Rows(recipe)
    disk: float = BYTES["bfloat16"] * sum(shape.parameters for shape in models.downloads())
    stages = []
    for name, stage in recipe.stages.items():
        case = Case(stage, recipe.rollout, cluster, rows.of(stage))
        fits = partial(_fits, models=models, disk=disk)
        known = partial(StagePlan, name=name, kind=stage.kind, rows=case.rows)
        try:
            asked = _placed(case, models)
        except CharterError as error:
            stages.append(known(fits=False, problems=[f"{error} {remedy(name, case, fits) or ''}".strip()]))
            continue
        peaks = memory.peaks(asked, disk)
        time, warnings = timing.duration(asked, recipe.api.concurrency)
        problems = []
        if over := _shortfalls(peaks):
            needs = " and ".join(words for _, words in over.values())
            problems = [f"It needs {needs}. {remedy(name, case, fits) or _larger(case, models, disk)}"]
        placement = _placement(asked)
        stages.append(
            known(fits=not over, placement=placement, memory=peaks, time=time, problems=problems, warnings=warnings)
        )
        disk += memory.disk_left(asked)
    return Plan(fits=all(stage.fits for stage in stages), stages=stages, assumptions=_assumptions(cluster, rows))


def _placed(case: Case, models: Models) -> Demand:
    asked = demand(case, models)
    split = asked.layout.tensor_parallel
    if uneven := [shape.heads for shapes in asked.sampled for shape in shapes if shape.heads % split]:
        raise CharterError(f"A model's {uneven[0]} heads cannot be split over rollout.tensor_parallel={split} GPUs.")
    return asked


def _fits(case: Case, models: Models, disk: float) -> bool:
    try:
        return not _shortfalls(memory.peaks(_placed(case, models), disk))
    except CharterError:
        return False


def _larger(case: Case, models: Models, disk: float) -> str:
    """A cache grows with the GPU, so the limits are raised until the stage stops outgrowing them."""
    limits: Change = {}
    while over := _shortfalls(memory.peaks(demand(changed(case, limits) or case, models), disk)):
        limits |= {key: math.ceil(need) for key, (need, _) in over.items()}
    return "Use a smaller model, or hardware with " + " ".join(f"{key}={gb}" for key, gb in limits.items())


def _shortfalls(peaks: Memory) -> dict[str, tuple[float, str]]:
    """Each need that is over its limit, and the words for it, by the limit's key."""
    figures = {
        "gpu.memory_gb": (peaks.gpu_gb, peaks.gpu_limit_gb, "on a GPU"),
        "memory_gb": (peaks.host_gb, peaks.host_limit_gb, "of a node's memory"),
        "disk_gb": (peaks.disk_gb, peaks.disk_limit_gb, "of disk"),
    }
    return {
        f"cluster.{key}": (need, f"{need:,.1f} GB {where} (the limit is {limit:,g})")
        for key, (need, limit, where) in figures.items()
        if limit and need > limit
    }


def _placement(asked: Demand) -> Placement:
    layout = asked.layout
    return Placement(
        nodes=len({seat.node for seat in (*layout.trainers, *layout.rollout)}),
        trainers=len(layout.trainers),
        zero_stage=asked.roles[0].stage if asked.roles else None,
        rollout_workers=len(layout.rollout),
        tensor_parallel=layout.tensor_parallel,
        separate=layout.separate,
    )


def _assumptions(cluster: Cluster, rows: Rows) -> list[str]:
    good, poor, gpu = timing.GOOD, timing.POOR, cluster.gpu
    hardware = f"{gpu.tflops:g} TFLOP/s and {gpu.memory_gb_per_second:g} GB/s a GPU"
    reserves = f"{memory.PROCESS[cluster.gpus > 0] / GB:g} GB a worker and {memory.NODE_RESERVE / GB:g} GB a node"
    if cluster.gpus:
        reserves += f" in host memory, and {memory.GPU_RESERVE / GB:g} GB a GPU"
    else:
        hardware = (
            f"{timing.CORE_FLOPS / 1e9:g} GFLOP/s on each of {cluster.cpus_per_node or timing.CORES} cores a node"
        )
    unknown = [key for key in ("memory_gb", "disk_gb") if getattr(cluster, key) is None]
    return [
        "GPU memory and all times are estimates that have never been checked on a GPU. A GB is 2**30 bytes.",
        f"Models compute in {default_dtype(cluster)}, unless a dtype is set.",
        f"Memory is for full passes and a full cache. Rows reach max_length, and other prompts {LONGEST_PROMPT:,} "
        f"tokens. Libraries take {reserves}.",
        "No row is dropped. Disk holds the run folder, and 2 bytes a parameter for models not yet downloaded.",
        *(f"{name} was not counted, and is taken to have {ASSUMED_ROWS:,} rows." for name in sorted(rows.assumed)),
        f"Times are for {good.of_peak:.0%} to {poor.of_peak:.0%} of {hardware}, prompts of {good.prompt_tokens} to "
        f"{poor.prompt_tokens} tokens, answers of {good.answer_share:.0%} to {poor.answer_share:.0%} of their limit, "
        f"and {good.copy_gb_per_second:g} to {poor.copy_gb_per_second:g} GB/s to storage and to rollout workers. They "
        "leave out the queue.",
        *(f"The cluster gives no {key}, so nothing is checked against it." for key in unknown),
    ]
