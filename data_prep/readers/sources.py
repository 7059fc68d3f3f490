"""Sources: records read from one place, and several sources mixed in a set ratio."""

import logging
import math
import random
from array import array
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from charter.data_prep.errors import CharterError
from charter.data_prep.fingerprints import fingerprint
from charter.data_prep.readers.cells import BadRow, Unlabelled
from charter.data_prep.readers.files import Sought, file_rows, folder_rows
from charter.data_prep.readers.hub_sets import hub_rows
from charter.data_prep.readers.layouts import ColumnMap
from charter.data_prep.readers.shapes import prompt_id, read_row
from charter.data_prep.readers.text import Rows, container
from charter.data_prep.readers.votes import MOST_VALUES, UnstatedLabel, how_to_state
from charter.data_prep.records import Output, Record
from charter.data_prep.settings import Shape, Source
from charter.data_prep.shelf import Shelf

MAX_BAD_SHARE = 0.05
_TRIAL_BYTES = 10**8
_SHOWN = 3

log = logging.getLogger(__name__)


def read_source(source: Source, path: Path | None, shape: Shape, trial: bool = False) -> Output[Record]:
    """Read `source` from `path`, or from the Hub if there is none. A few bad rows are dropped; more are an error.

    A `trial` downloads little, and gives each record the "place" of its row as provenance.
    """
    reading = Reading(source, path, shape, trial)
    return Output(reading.shuffled() if source.shuffle else Shelf(reading), reading.drops)


def source_rows(source: Source, path: Path | None, shape: Shape, trial: bool = False) -> Rows:
    running_text, columns = shape == "documents", ColumnMap(source.columns).names
    if path is None:
        sought = Sought(running_text, columns)
        return hub_rows(source, sought, _TRIAL_BYTES if trial else math.inf)
    if path.is_dir():
        return folder_rows(path / (source.data_dir or ""), source.split, Sought(running_text, columns))
    if source.data_dir or (source.split and container(path.name) != ".json"):
        raise CharterError(f"'split' and 'data_dir' apply to a folder or a Hub data set, and {path} is a file.")
    return file_rows(path, Sought(running_text, columns, source.split))


class Reading:
    """One pass over a source. Records come as their rows are read, and the verdict on the bad rows after the last."""

    def __init__(self, source: Source, path: Path | None, shape: Shape, trial: bool = False) -> None:
        if source.first_turn and shape != "prompts":
            raise CharterError(f"'first_turn' applies to prompts, and {source.source} is read as {shape}.")
        self.drops: Counter[str] = Counter()
        self._source, self._path, self._shape, self._trial = source, path, shape, trial
        self._end = source.skip + source.limit if source.limit else None
        self._rename = ColumnMap(source.columns)
        self._rows = 0
        self._problems: list[str] = []
        self._unstated: set[str] = set()
        self._openers: set[int] = set()

    def __iter__(self) -> Iterator[Record]:
        if self._source.shuffle:
            yield from self.shuffled()
            return
        kept = 0
        for _, record in islice(self._records(), self._source.skip, self._end):
            kept += 1
            yield record
        self._conclude(kept)

    def shuffled(self) -> Shelf[Record]:
        """By the prompt and with no seed, so that the order is the same however the rows are read."""
        shelf, ranks = Shelf[Record](), array("Q")
        for row, record in self._records():
            shelf.append(record)
            ranks.append(fingerprint(prompt_id(row, record, self._shape)))
        kept = shelf.take(array("q", np.argsort(ranks, kind="stable")[self._source.skip : self._end]))
        self._conclude(len(kept))
        return kept

    def _records(self) -> Iterator[tuple[Any, Record]]:
        """Each record that the source selects, after its row."""
        for place, raw in source_rows(self._source, self._path, self._shape, self._trial):
            self._rows += 1
            try:
                row = self._rename(raw)
                records = read_row(row, self._shape, self._source.labels)
            except BadRow as problem:
                self.drops["bad_row"] += 1
                self._problems += [f"{place}: {problem}"][: _SHOWN - len(self._problems)]
                if isinstance(problem, UnstatedLabel) and len(self._unstated) <= MOST_VALUES:
                    self._unstated |= problem.values
                continue
            except Unlabelled as reason:
                self.drops[str(reason)] += 1
                continue
            if not records:
                self.drops["unpaired"] += 1
            for record in self._select(records):
                if self._trial:
                    record.provenance = {"place": place}
                yield row, record

    def _select(self, records: list[Record]) -> Iterator[Record]:
        source = self._source
        for record in records:
            if source.first_turn:
                if (opener := fingerprint(record.opener)) in self._openers:
                    continue
                self._openers.add(opener)
                end = next(index for index, message in enumerate(record.messages, 1) if message.role == "user")
                record = record.model_copy(update={"messages": record.messages[:end]})
            if not source.max_chars or sum(map(len, record.texts)) <= source.max_chars:
                yield record.model_copy(update={"tag": source.tag}) if source.tag else record

    def _conclude(self, kept: int) -> None:
        source, shape = self._source, "preferences" if self._shape == "rankings" else self._shape
        if missing := self._rename.missing():
            raise CharterError(f"{source.source}: {missing}")
        if bad := self.drops["bad_row"]:
            report = f"{bad} of {self._rows} rows of {source.source} cannot be read as {shape}"
            examples = "".join(f"\n  {problem}" for problem in self._problems)
            examples += f"\n{how_to_state(self._unstated, source.labels)}" if self._unstated else ""
            if bad > MAX_BAD_SHARE * self._rows:
                raise CharterError(f"{report}, and the limit is {MAX_BAD_SHARE:.0%}:{examples}")
            log.warning("%s, and are dropped:%s", report, examples)
        if not kept:
            narrowed = " that 'skip' and 'max_chars' let through" if source.skip or source.max_chars else ""
            dropped = "".join(f" Rows that are {reason}: {count}." for reason, count in self.drops.items())
            hint = " If a column picks the better of two, name it with columns.label=NAME." * ("unranked" in self.drops)
            raise CharterError(f"{source.source} holds no {shape}{narrowed}.{dropped}{hint}")


def mixed_size(counts: Sequence[int], shares: Sequence[float | None]) -> int:
    """About how many records `mix` keeps of sources that have so many."""
    if not (given := [share for share in shares if share]):
        return sum(counts)
    return max(1, round(_scale(counts, shares) * sum(given)))


def _scale(counts: Sequence[int], shares: Sequence[float | None]) -> float:
    """The most records that a share of 1 can stand for."""
    return min((count / share for count, share in zip(counts, shares, strict=True) if share), default=0)


def mix(sources: Sequence[Source], parts: Sequence[Output[Record]], seed: int) -> Output[Record]:
    """Join the sources' records under unique ids. With shares, keep the most that meets them with no repeats."""
    mixed = Output[Record](Shelf())
    scale = _scale([len(part.records) for part in parts], [source.share for source in sources])
    chosen: list[tuple[Sequence[Record], Sequence[int]]] = []
    for source, part in zip(sources, parts, strict=True):
        indexes: Sequence[int] = range(len(part.records))
        if source.share:
            indexes = sorted(random.Random(seed).sample(indexes, max(1, round(scale * source.share))))
            mixed.drops += Counter(over_share=len(part.records) - len(indexes))
        chosen.append((part.records, indexes))
        mixed.drops += part.drops
        mixed.counts[f"from {source.source}"] += len(indexes)
    mixed.records.extend(_with_unique_ids(lambda: (records[index] for records, own in chosen for index in own)))
    return mixed


def _with_unique_ids(read: Callable[[], Iterator[Record]]) -> Iterator[Record]:
    """Reads the records twice, so that only the ids that repeat are held in memory."""
    hashes = np.sort(np.fromiter((hash(record.id) for record in read()), np.int64))

    def uses(id: str) -> int:
        return int(hashes.searchsorted(hash(id), "right") - hashes.searchsorted(hash(id)))

    repeats: Counter[str] = Counter()
    for record in read():
        if uses(record.id) > 1:
            repeats[record.id] += 1
        if repeats[record.id] > 1:
            while uses(id := f"{record.id}-{repeats[record.id]}"):
                repeats[record.id] += 1
            record = record.model_copy(update={"id": id})
        yield record
