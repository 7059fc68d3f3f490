"""Sources: records read from one place, and several sources mixed in a set ratio."""

import logging
import random
from array import array
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np

from charter.data_prep.errors import CharterError
from charter.data_prep.readers.files import Rows, file_rows, folder_rows, hub_rows
from charter.data_prep.readers.shapes import BadRow, Unlabelled, read_row
from charter.data_prep.records import Output, Record, digest
from charter.data_prep.settings import Shape, Source
from charter.data_prep.shelf import Shelf

MAX_BAD_SHARE = 0.05
_SHOWN = 3

log = logging.getLogger(__name__)


def read_source(source: Source, path: Path | None, shape: Shape) -> Output[Record]:
    """Read `source` from `path`, or from the Hub if there is none. A few bad rows are dropped; more are an error."""
    if source.first_turn and shape != "prompts":
        raise CharterError(f"'first_turn' applies to prompts, and {source.source} is read as {shape}.")
    output, shelf = Output[Record](), Shelf[Record]()
    problems: list[str] = []
    rows = 0
    wanted = source.skip + source.limit if source.limit else None
    openers: set[str] = set()
    ranks = array("Q")
    for place, row in _rows(source, path, shape):
        rows += 1
        try:
            records = read_row(row, shape)
        except BadRow as problem:
            output.drops["bad_row"] += 1
            problems += [f"{place}: {problem}"][: _SHOWN - len(problems)]
            continue
        except Unlabelled as reason:
            output.drops[str(reason)] += 1
            continue
        if not records:
            output.drops["unpaired"] += 1
        selected = list(_select(records, source, openers))
        shelf.extend(selected)
        if source.shuffle:  # By the prompt and with no seed, so that the order is the same however the rows are read.
            prompt = records[0] if shape in ("question_types", "documents") else read_row(row, "prompts")[0]
            ranks.extend([int(digest(prompt.id), 16)] * len(selected))
        if wanted and len(shelf) >= wanted and not source.shuffle:
            break
    order = array("q", np.argsort(ranks, kind="stable")) if source.shuffle else range(len(shelf))
    output.records = shelf.take(order[source.skip : wanted])

    if bad := output.drops["bad_row"]:
        report = f"{bad} of {rows} rows of {source.source} cannot be read as {shape}"
        examples = "".join(f"\n  {problem}" for problem in problems)
        if bad > MAX_BAD_SHARE * rows:
            raise CharterError(f"{report}, and the limit is {MAX_BAD_SHARE:.0%}:{examples}")
        log.warning("%s, and are dropped:%s", report, examples)
    if not output.records:
        narrowed = " that 'skip' and 'max_chars' let through" if source.skip or source.max_chars else ""
        dropped = "".join(f" Rows that are {reason}: {count}." for reason, count in output.drops.items())
        raise CharterError(f"{source.source} holds no {shape}{narrowed}.{dropped}")
    return output


def _select(records: list[Record], source: Source, openers: set[str]) -> Iterator[Record]:
    for record in records:
        if source.first_turn:
            if record.opener in openers:
                continue
            openers.add(record.opener)
            end = next(index for index, message in enumerate(record.messages, 1) if message.role == "user")
            record = record.model_copy(update={"messages": record.messages[:end]})
        if not source.max_chars or sum(map(len, record.texts)) <= source.max_chars:
            yield record.model_copy(update={"tag": source.tag}) if source.tag else record


def _rows(source: Source, path: Path | None, shape: Shape) -> Rows:
    if path is None:
        return hub_rows(source.source, source.split, source.data_dir)
    if path.is_dir():
        return folder_rows(path / (source.data_dir or ""), source.split, running_text=shape == "documents")
    if source.split or source.data_dir:
        raise CharterError(f"'split' and 'data_dir' apply to a folder or a Hub data set, and {path} is a file.")
    return file_rows(path, running_text=shape == "documents")


def mix(sources: Sequence[Source], parts: Sequence[Output[Record]], seed: int) -> Output[Record]:
    """Join the sources' records under unique ids. With shares, keep the most that meets them with no repeats."""
    mixed = Output[Record](Shelf())
    scale = min((len(p.records) / s.share for s, p in zip(sources, parts, strict=True) if s.share), default=0)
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
