"""Running a stage that works in rounds: its logic is on the driver, and its sampling on the rollout workers."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import count
from typing import Any

from charter.data_prep.generator import Generators, Request, Sample, Sampler
from charter.data_prep.records import Output, Record, check_drops
from charter.data_prep.settings import GrowthStage, Sampling
from charter.data_prep.stages.growth import Grown, Report
from charter.training.settings import Location
from charter.training.stages.loop import Outcome
from charter.training.stages.shards import Shards, write_records

Growth = Callable[[Any, Sampler, Any, Report], Grown]


class _Committed:
    """A Sampler whose samples are committed in shards. The same calls again are answered from those."""

    def __init__(self, shards: Shards, model: str, location: Location) -> None:
        self._shards, self._model, self._location, self._calls = shards, model, location, count()

    def sample(self, requests: Sequence[Request], sampling: Sampling) -> list[Sample]:
        name, job = f"call-{next(self._calls)}", partial(_sample, model=self._model, sampling=sampling)
        for _ in self._shards.commit(name, job, requests, {self._model: self._location}):
            pass
        return [Sample(**record.provenance) for record in self._shards.records(name, Record)]


def _sample(requests: Sequence[Request], generators: Generators, model: str, sampling: Sampling) -> Output[Record]:
    samples = generators[model].sample(requests, sampling)
    return Output([Record(id="", messages=[], provenance={"text": s.text, "finish": s.finish}) for s in samples])


def grow(stage: Growth, seeds: Sequence[Record], settings: GrowthStage, location: Location, shards: Shards) -> Outcome:
    """A resumed stage replays its rounds from the committed samples. A step is the number of prompts so far."""
    shards.journal.begin(0, settings.count)
    logged = 0

    def report(output: Output[Record]) -> None:
        nonlocal logged
        if len(output.records) > logged:
            logged = len(output.records)
            shards.journal.log(logged, {"requests": output.counts["requests"], "dropped": output.drops.total()})

    output, results = stage(seeds, _Committed(shards, settings.model, location), settings, report)
    check_drops(len(output.records), output.drops, settings.max_drop_share)
    write_records(shards.folder, output.records)
    return Outcome(output.counts, output.drops, results)
