"""Self-alignment's data handling at the paper's size: `python -m benchmarks.scale DATA_FOLDER`.

No model runs. The prompts come from a word-level Markov chain on public prompts, and the answers from a script.
"""

import argparse
import random
import resource
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from itertools import islice
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from rapidfuzz import process
from rapidfuzz.distance import Indel

from charter.data_prep.generator import Request, Sample
from charter.data_prep.novelty import Novelty, spell
from charter.data_prep.readers.sources import read_source
from charter.data_prep.settings import Sampling, SelfAlignSettings, Source

SIZES = (36_000, 360_000)
SAMPLE = 2000
LIMIT = 0.7
_PROMPTS = ("hh-rlhf", "self-instruct", "truthfulqa/mc_task.json")


def prompts(folder: Path) -> Iterator[str]:
    """Each word follows the one before as it does somewhere in the public prompts, so many are alike."""
    following: dict[str, list[str]] = defaultdict(list)
    for name in _PROMPTS:
        for record in read_source(Source(source=name, first_turn=True), folder / name, "prompts").records:
            words = record.opener.partition("\n")[0].split()
            for before, word in zip(["", *words], [*words, ""], strict=True):
                following[before].append(word)
    rng = random.Random(0)
    while True:
        words = [rng.choice(following[""])]
        while words[-1]:
            words.append(rng.choice(following[words[-1]]))
        if 4 <= len(words) - 1 <= 150:
            yield " ".join(words[:-1])


def novelty(path: Path) -> str:
    """Recall is of the last rows, each of which the exact filter compares with every row that was kept before it."""
    texts = path.read_text().splitlines()
    index, started = Novelty(len(texts), LIMIT), time.perf_counter()
    admitted = list(map(index.admit, texts))
    seconds, peak = time.perf_counter() - started, _peak()
    kept = [spell(text) for text, new in zip(texts[:-SAMPLE], admitted, strict=False) if new]
    similar = caught = wrongly = 0
    for spelled, new in zip(map(spell, texts[-SAMPLE:]), admitted[-SAMPLE:], strict=True):
        like = bool(process.extractOne(spelled, kept, scorer=Indel.normalized_similarity, score_cutoff=LIMIT + 1e-6))
        similar, caught, wrongly = similar + like, caught + (like and not new), wrongly + (not like and not new)
        kept += [spelled] * new
    return f"{seconds:.1f} s, {peak}, kept {len(kept):,}, recall {caught} of {similar}, wrongly rejected {wrongly}"


class _Scripted:
    """Stands in for a rollout worker's model, and for the journal."""

    pausing = False

    def sample(self, requests: Sequence[Request], sampling: Sampling) -> list[Sample]:
        answer = " ".join(f"Point {number} is about matter {number}." for number in range(16))
        return [Sample(f"{own.opening} Principles: 2 (accurate).\nAnswer: {answer}", "stop") for own in requests]

    def begin(self, done: int, total: int) -> None: ...

    def log(self, step: int, metrics: Mapping[str, float]) -> None: ...


def streaming(path: Path) -> str:
    """From the file of prompts to data.jsonl, and that read back as the fine-tune reads it."""
    from charter.data_prep.stages.self_align import self_align
    from charter.launch.inputs import Inputs
    from charter.launch.recipe import Recipe
    from charter.training.rollout.worker import RolloutWorker
    from charter.training.stages.shards import Shards
    from charter.training.workers import InProcess

    stage = SelfAlignSettings(model=str(path.parent), data=[Source(source=str(path))])
    recipe, script, before, started = Recipe(stages={"align": stage}), _Scripted(), _peak(), time.perf_counter()
    inputs = Inputs(recipe, path.parent)
    inputs.fetch(["align"])
    found = inputs.of(stage)
    assert found.constitution
    generators: Any = {stage.model: script}
    align = partial(self_align, generators=generators, settings=stage, constitution=found.constitution)
    shards = Shards(stage, path.with_suffix(""), InProcess(RolloutWorker()), recipe.rollout, script)
    shards.write_data(lambda shard, _: align(shard), found.data.records, {})
    read = read_source(Source(source="align"), shards.folder / "data.jsonl", "conversations").records
    return f"{time.perf_counter() - started:.0f} s, {_peak()} ({before} before it), kept {len(read):,}"


def _peak() -> str:
    return f"peak {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024:.0f} MB"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="holds hh-rlhf, self-instruct and truthfulqa")
    folder = parser.parse_args().folder
    with TemporaryDirectory() as scratch:
        for size in SIZES:
            with (path := Path(scratch, f"{size}.txt")).open("w") as file:
                file.writelines(f"{text}\n" for text in islice(prompts(folder), size))
            for measure in (novelty, streaming):
                with ProcessPoolExecutor(1, get_context("spawn")) as fresh:
                    print(f"{measure.__name__}, {size:,} rows: {fresh.submit(measure, path).result()}", flush=True)


if __name__ == "__main__":
    main()
