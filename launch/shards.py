"""Running a data stage over the rollout workers, with each shard committed as it finishes."""

import json
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from charter.data_prep.records import Output, Record, check_drops
from charter.data_prep.settings import DataStage
from charter.training.checkpoints import atomically
from charter.training.rollout.worker import RolloutWorker
from charter.training.stages.loop import Journal, Outcome
from charter.training.workers import RolloutPool

_ROWS_BEFORE_JUDGING = 2000


def run_in_shards(
    stage: Callable[..., Output[Any]],
    records: list[Record],
    settings: DataStage,
    folder: Path,
    pool: RolloutPool,
    journal: Journal,
) -> Outcome:
    """`stage` takes a shard of records and the generators. Its output is joined, in order, into data.jsonl."""
    size = settings.shard_size
    paths = [folder / "shards" / f"{start}.json" for start in range(0, len(records), size)]
    waiting = [index for index, path in enumerate(paths) if not path.exists()]
    committed = len(paths) - len(waiting)
    journal.begin(committed, len(paths))
    jobs = (partial(stage, records[index * size : (index + 1) * size]) for index in waiting)
    seen = Outcome()
    for step, (place, output) in enumerate(pool.map(RolloutWorker.run, jobs), committed + 1):
        text = "".join(record.to_line() for record in output.records)
        with atomically(paths[waiting[place]]) as scratch:
            scratch.write_text(json.dumps({"records": text, "counts": output.counts, "drops": output.drops}))
        journal.log(step, {"kept": output.counts["kept"], "dropped": output.drops.total()})
        seen.counts += output.counts
        seen.drops += output.drops
        if seen.counts["kept"] + seen.drops.total() >= _ROWS_BEFORE_JUDGING:
            check_drops(seen.counts["kept"], seen.drops, settings.max_drop_share)

    outcome = Outcome()
    with atomically(folder / "data.jsonl") as scratch, scratch.open("w", encoding="utf-8") as file:
        for path in paths:
            shard = json.loads(path.read_text())
            file.write(shard["records"])
            outcome.counts.update(shard["counts"])
            outcome.drops.update(shard["drops"])
        check_drops(outcome.counts["kept"], outcome.drops, settings.max_drop_share)
    return outcome
