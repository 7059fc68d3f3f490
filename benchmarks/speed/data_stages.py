"""The data workloads. Every side runs Charter's own stage, on the same prompts, with a different engine under it."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import cycle
from typing import Any

from benchmarks.speed.task import Lap, Task
from charter.configs import shipped
from charter.data_prep.constitution import Constitution, read_constitution
from charter.data_prep.errors import CharterError
from charter.data_prep.generator import Generator, Question, Request, Sample
from charter.data_prep.principled import PrincipledPrompt
from charter.data_prep.records import Record, user
from charter.data_prep.settings import Sampling
from charter.data_prep.stages.generate import generate
from charter.data_prep.stages.label import label
from charter.data_prep.stages.revise import revise
from charter.data_prep.stages.self_align import self_align
from charter.launch.recipe import KINDS
from charter.training.models.folder import ModelFolder
from charter.training.rollout.native import NativeGenerator
from charter.training.settings import RolloutSettings


@dataclass(frozen=True)
class DataWork:
    stage: Callable[..., object]
    rows: int
    settings: dict[str, Any] = field(default_factory=dict)
    constitution: str | None = None


_SHARED_TOKENS = 1700
WORK = {
    "self_align": DataWork(self_align, 64, {"max_new_tokens": 64}, "dromedary"),
    "revise": DataWork(revise, 64, {"max_new_tokens": 32, "rounds": 2}, "default"),
    "label": DataWork(label, 16, {"principles": 4, "min_mass": 0}, "default"),
    "generate": DataWork(generate, 64, {"max_new_tokens": 64, "n": 2}),
}


class _Tally:
    """Counts the tokens drawn, since answers stop by themselves and each engine draws different ones."""

    def __init__(self, generator: Generator) -> None:
        self._generator, self.tokens = generator, 0

    def sample(self, requests: Sequence[Request], sampling: Sampling) -> list[Sample]:
        samples = self._generator.sample(requests, sampling)
        self.tokens += sum(len(sample.token_ids) for sample in samples)
        return samples

    def score(self, questions: Sequence[Question]) -> list[list[float] | None]:
        return self._generator.score(questions)


def native(task: Task) -> Generator:
    return NativeGenerator(task.model, RolloutSettings(dtype=task.dtype))


def _lengthened(constitution: Constitution, task: Task) -> Constitution:
    """With a preamble that makes its prompt as long as the one in Dromedary's paper."""
    chat, sentences = ModelFolder(task.model).chat, cycle(own.text for own in constitution.principles)
    while len(chat.prompt(PrincipledPrompt(constitution).before([user("Hello")]))) < _SHARED_TOKENS:
        preamble = f"{constitution.preamble or ''} {next(sentences)}"
        constitution = constitution.model_copy(update={"preamble": preamble})
    return constitution


def run_stage(task: Task, name: str, engine: Callable[[Task], Generator]) -> list[Lap]:
    """A lap is a shard of new rows. Ours starts each from an empty cache, as in a run. vLLM keeps its cache."""
    work, generator, laps = WORK[name], engine(task), []
    job = partial(work.stage, settings=KINDS[name].model_validate({"model": "m", "data": "d", **work.settings}))
    if work.constitution:
        constitution = read_constitution(shipped("constitutions")[work.constitution])
        job = partial(job, constitution=_lengthened(constitution, task) if name == "self_align" else constitution)
    openers = {pair.opener: Record(id=pair.id, messages=[user(pair.opener)]) for pair in task.pairs}
    rows: Sequence[Record] = task.pairs if name == "label" else list(openers.values())
    if len(rows) < (needed := task.repeats * (size := work.rows * task.scale)):
        raise CharterError(f"The laps need {needed} different rows, and the data has {len(rows)}.")
    for first in range(0, needed, size):
        getattr(generator, "forget", list)()
        tally, start = _Tally(generator), time.perf_counter()
        job(shard := rows[first : first + size], {"m": tally})
        laps.append(Lap(tally.tokens or len(shard), time.perf_counter() - start))
    return laps
