"""The stages that turn a shard of records into others, bound to their settings."""

from collections.abc import Callable
from functools import partial
from typing import Any

from charter.data_prep.constitution import Constitution
from charter.data_prep.records import Output
from charter.data_prep.settings import Stage
from charter.data_prep.stages.generate import generate
from charter.data_prep.stages.label import label
from charter.data_prep.stages.revise import revise
from charter.data_prep.stages.self_align import self_align

JOBS: dict[str, Any] = {job.__name__: job for job in (generate, revise, self_align, label)}


def job_of(stage: Stage, constitution: Constitution | None) -> Callable[..., Output[Any]]:
    """It takes the records and the generators."""
    principled = {"constitution": constitution} if constitution else {}
    return partial(JOBS[stage.kind], settings=stage, **principled)
