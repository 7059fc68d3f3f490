"""The rows that a stage will drop as too long, and those that leave too little room for an answer."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from charter.data_prep.errors import CharterError
from charter.data_prep.readers.sources import mixed_size
from charter.data_prep.records import Record, check_drops, user
from charter.launch.check.origins import Origin
from charter.launch.check.rehearsal import Need, Rehearsal, size

_EXACT = 50
"""So many of a source's longest rows are each measured. Beyond them, one row stands for 2% more."""
_SHOWN = 3
_ANY_PROMPT = Record(id="", messages=[user("Hi")])


@dataclass
class _Misfits:
    count: int = 0
    estimated: bool = False
    rows: list[tuple[Need, Record]] = field(default_factory=list)

    def add(self, need: Need, record: Record, stands_for: int) -> None:
        self.count, self.estimated = self.count + stands_for, self.estimated or stands_for > 1
        self.rows.append((need, record))

    def describe(self, origin: Origin, fate: str) -> str:
        worst = sorted(self.rows, key=lambda own: own[0].spare)[:_SHOWN]
        examples = "".join(f"\n  {record.provenance['place']}: needs {_fit(need)}" for need, record in worst)
        return (
            f"{'About ' * self.estimated}{self.count} of {len(origin.records)} rows of {origin.name} {fate}:{examples}"
        )


def check_lengths(name: str, rehearsal: Rehearsal, origins: Sequence[Origin], gone: dict[str, set[str]]) -> list[str]:
    """Returns warnings, and raises an error if the stage would stop for what it drops.

    `gone` has the ids that each earlier stage drops, and gains this one's.
    """
    if (least := rehearsal.need(_ANY_PROMPT, 1, longest=False)) and least.spare < 0:
        raise CharterError(f"Every row is too long. With a prompt of one word, the stage needs {_fit(least)}.")
    warnings, lost, total = [], 0.0, 0.0
    for origin in origins:
        dropped, cramped = _measure(rehearsal, origin, gone)
        gone.setdefault(name, set()).update(record.id for _, record in dropped.rows)
        if dropped.count:
            warnings.append(dropped.describe(origin, "will be dropped as too long"))
        if cramped.count:
            warnings.append(cramped.describe(origin, "will not fit if what the models write reaches its limit"))
        weight = origin.share or len(origin.records)
        lost, total = lost + weight * dropped.count / max(1, len(origin.records)), total + weight
    if not any(origin.records for origin in origins):
        need = rehearsal.need(_ANY_PROMPT, max((origin.written for origin in origins), default=0) or 1, longest=True)
        if need and need.spare < 0:
            warnings.append(f"No row will fit if what the models write reaches its limit: one word needs {_fit(need)}.")
    if lost and all(origin.records and not origin.through for origin in origins):
        rows = mixed_size([len(origin.records) for origin in origins], [origin.share for origin in origins])
        count = round(rows * lost / total)
        try:
            check_drops(rows - count, Counter(too_long=count), rehearsal.stage.max_drop_share)
        except CharterError as error:
            raise CharterError("\n".join([f"The stage would stop: {error}", *warnings])) from None
    return warnings


def _measure(rehearsal: Rehearsal, origin: Origin, gone: dict[str, set[str]]) -> tuple[_Misfits, _Misfits]:
    """A row that an earlier stage passes on may be filtered out, or get short answers, so its fate is not sure."""
    dropped, cramped = _Misfits(), _Misfits()
    for record, most_tokens, stands_for in _longest_first(origin.records):
        if any(record.id in gone.get(name, ()) for name in origin.through):
            continue
        need = rehearsal.need(record, origin.written, longest=True)
        if need and need.spare >= most_tokens:  # There is room for the whole row again, so for any shorter one.
            break
        if need and need.spare < 0:
            least = None if origin.through else rehearsal.need(record, origin.written, longest=False)
            if least and least.spare < 0:
                dropped.add(least, record, stands_for)
            else:
                cramped.add(need, record, stands_for)
    return dropped, cramped


def _longest_first(records: Sequence[Record]) -> Iterator[tuple[Record, int, int]]:
    """(a record, its size, the number of records that it stands for)."""
    sizes = np.fromiter((size(own.messages, getattr(own, "responses", ())) for own in records), np.int64)
    order, place = np.argsort(-sizes, kind="stable"), 0
    while place < len(order):
        stride = min(1 + place // _EXACT, len(order) - place)
        yield records[int(order[place])], int(sizes[order[place]]), stride
        place += stride


def _fit(need: Need) -> str:
    return f"{need.tokens} tokens, and {need.of} is {need.limit}"
