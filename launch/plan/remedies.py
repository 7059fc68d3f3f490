"""Settings that make a stage fit. Each is tried on the stage before it is offered."""

from collections.abc import Callable, Iterator
from itertools import compress, product
from typing import Any

from pydantic import ValidationError

from charter.launch.plan.demand import Case
from charter.training import defaults
from charter.training.settings import PpoSettings, TrainingStage

Change = dict[str, Any]
"""Values by dotted keys, each of which starts with a field of `Case`."""

_MORE_NODES = (2, 4, 8, 16)
_LEAST_PASS_TOKENS = 512


def remedy(name: str, case: Case, fits: Callable[[Case], bool]) -> str | None:
    """Settings that change only speed come first. Failing those: more nodes, or settings that change the result."""

    def search(*bases: Change) -> str | None:
        candidates = [change for change in _operational(case) if changed(case, change) not in (None, case)]
        # Counting in binary tries every set of the cheap changes before it adds a dearer one.
        for base, chosen in product(bases, product((False, True), repeat=len(candidates))):
            change = {k: v for part in (*compress(candidates, chosen[::-1]), base) for k, v in part.items()}
            if (other := changed(case, change)) and fits(other):
                return " ".join(_override(name, key, value) for key, value in change.items())
        return None

    if found := search({}):
        return f"It fits with {found}"
    more_nodes = search(*({"cluster.nodes": factor * case.cluster.nodes} for factor in _MORE_NODES))
    options = [more_nodes, search(*_lighter(case))]
    return "It fits with " + " or with ".join(filter(None, options)) if any(options) else None


def _operational(case: Case) -> Iterator[Change]:
    """The cheapest first."""
    stage, cluster = case.stage, case.cluster
    if isinstance(stage, TrainingStage):
        yield {"stage.trainer.workers": None}
        yield {"stage.trainer.zero_stage": 3}
        yield {"stage.trainer.gradient_checkpointing": True}
        tokens = stage.trainer.micro_batch_tokens or defaults.pass_tokens(cluster.gpus > 0)
        yield {"stage.trainer.micro_batch_tokens": min(tokens, max(_LEAST_PASS_TOKENS, tokens // 4))}
    if isinstance(stage, PpoSettings) or not isinstance(stage, TrainingStage):
        yield {"rollout.workers": None}
        yield {"rollout.cache_gb": None}
        if cluster.gpus_per_node > 1:
            yield {"rollout.engine": "vllm"}
            yield {"rollout.tensor_parallel": None if case.rollout.tensor_parallel else cluster.gpus_per_node}
    if isinstance(stage, PpoSettings) and cluster.disk_gb:
        yield {"stage.snapshots": 0}
    if isinstance(stage, TrainingStage) and cluster.gpus:
        yield {"stage.trainer.offload": "optimizer"}
        yield {"stage.trainer.offload": "all"}


def _lighter(case: Case) -> Iterator[Change]:
    trains = isinstance(case.stage, TrainingStage)
    half: Change = {"stage.trainer.dtype" if trains else "rollout.dtype": "bfloat16"}
    yield half
    if isinstance(case.stage, TrainingStage) and not case.stage.trainer.lora:
        yield {"stage.trainer.lora": True}
        yield {"stage.trainer.lora": True} | half


def changed(case: Case, change: Change) -> Case | None:
    """None if the settings do not go together."""
    try:
        return Case(**_merged(vars(case), change))
    except ValidationError:
        return None


def _merged(values: dict[str, Any], change: Change) -> dict[str, Any]:
    """Each block of settings is checked once, with all its changes in."""
    merged = values | {key: value for key, value in change.items() if "." not in key}
    for head in {key.partition(".")[0] for key in change if "." in key}:
        inner = {key.partition(".")[2]: value for key, value in change.items() if key.startswith(f"{head}.")}
        merged[head] = type(values[head]).model_validate(_merged(dict(values[head]), inner))
    return merged


def _override(name: str, key: str, value: Any) -> str:
    return f"{key.replace('stage.', f'stages.{name}.', 1)}={'null' if value is None else str(value).lower()}"
