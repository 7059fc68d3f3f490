"""Running a stage's jobs over the rollout workers, with each shard committed as it finishes."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from itertools import takewhile
from pathlib import Path
from typing import Any

from charter.data_prep.records import Output, Record, check_drops
from charter.data_prep.settings import DataStage
from charter.data_prep.shelf import Shelf
from charter.training.checkpoints import Paused, atomically
from charter.training.rollout.worker import RolloutWorker
from charter.training.settings import Location, RolloutSettings
from charter.training.stages.loop import Journal, Outcome
from charter.training.workers import RolloutPool

Job = Callable[..., Output[Any]]
"""Takes a shard of records and the generators."""

_ROWS_BEFORE_JUDGING = 2000


class Shards:
    """A stage with several jobs names each one. It calls `begin` once, then `run` for each."""

    def __init__(
        self, settings: DataStage, folder: Path, pool: RolloutPool, rollout: RolloutSettings, journal: Journal
    ) -> None:
        self._settings, self.folder, self._pool, self._rollout, self.journal = settings, folder, pool, rollout, journal
        self._paths: dict[str, list[Path]] = {}
        self._loaded: Mapping[str, Location] = {}
        self._done = 0

    def write_data(self, job: Job, records: Sequence[Record], models: Mapping[str, Location]) -> Outcome:
        """Run the stage's only job, and join its output, in order, into data.jsonl."""
        self.begin({"": len(records)})
        outcome = self.run("", job, records, models)
        with atomically(self.folder / "data.jsonl") as scratch, scratch.open("w", encoding="utf-8") as file:
            file.writelines(self._lines(""))
        return outcome

    def begin(self, rows: Mapping[str, int]) -> None:
        committed = [path.exists() for name, count in rows.items() for path in self._plan(name, count)]
        self._done = sum(committed)
        self.journal.begin(self._done, len(committed))

    def run(self, name: str, job: Job, records: Sequence[Record], models: Mapping[str, Location]) -> Outcome:
        outcome, ceiling = Outcome(), self._settings.max_drop_share
        for path in filter(Path.exists, self._paths[name]):
            _tally(outcome, json.loads(path.read_text()))
        for shard in self.commit(name, job, records, models):
            self._done += 1
            self.journal.log(self._done, {"kept": shard["counts"]["kept"], "dropped": shard["drops"].total()})
            _tally(outcome, shard)
            if outcome.counts["kept"] + outcome.drops.total() >= _ROWS_BEFORE_JUDGING:
                check_drops(outcome.counts["kept"], outcome.drops, ceiling)
        check_drops(outcome.counts["kept"], outcome.drops, ceiling)
        return outcome

    def commit(self, name: str, job: Job, rows: Sequence[Any], models: Mapping[str, Location]) -> Iterator[dict]:
        """Run the job on each shard that is not committed yet, and yield the shard once it is."""
        waiting, size = [path for path in self._plan(name, len(rows)) if not path.exists()], self._settings.shard_size
        if waiting and models != self._loaded:
            self._pool.prepare(RolloutWorker.load, models, self._rollout)
            self._loaded = models
        pausing = False  # Once it is set, the shards in hand are finished, and no more are given out.
        given = takewhile(lambda _: not pausing, waiting)
        jobs = (partial(job, rows[int(path.stem) : int(path.stem) + size]) for path in given)
        for place, output in self._pool.map(RolloutWorker.run, jobs):
            text = "".join(record.to_line() for record in output.records)
            shard = {"records": text, "counts": output.counts, "drops": output.drops}
            with atomically(waiting[place]) as scratch:
                scratch.write_text(json.dumps(shard))
            yield shard
            pausing = self.journal.pausing
        if pausing:
            raise Paused

    def records[R: Record](self, name: str, kind: type[R]) -> Shelf[R]:
        """What a job that has run made."""
        return Shelf(map(kind.model_validate_json, self._lines(name)))

    def _plan(self, name: str, rows: int) -> list[Path]:
        starts = range(0, rows, self._settings.shard_size)
        self._paths[name] = [self.folder / "shards" / name / f"{start}.json" for start in starts]
        return self._paths[name]

    def _lines(self, name: str) -> Iterator[str]:
        for path in self._paths[name]:
            yield from (line + "\n" for line in json.loads(path.read_text())["records"].split("\n")[:-1])


def write_records(folder: Path, records: Sequence[Record]) -> None:
    with atomically(folder / "data.jsonl") as scratch, scratch.open("w", encoding="utf-8") as file:
        file.writelines(record.to_line() for record in records)


def _tally(outcome: Outcome, shard: dict[str, Any]) -> None:
    outcome.counts.update(shard["counts"])
    outcome.drops.update(shard["drops"])
