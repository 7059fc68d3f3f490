"""What `reward` and `dpo` share: a prompt's ranked answers as one row, whose pairs are weighed together."""

from collections.abc import Callable
from dataclasses import dataclass

from charter.data_prep.records import Preference, Ranking
from charter.data_prep.shelf import Shelf
from charter.training.objectives import Comparison
from charter.training.settings import FittedStage
from charter.training.stages.fitting import divide, hold_out
from charter.training.tree.prefix_tree import Span


@dataclass(frozen=True)
class Labelled:
    row: Comparison
    opener: str
    tag: str | None


def compare(
    record: Preference | Ranking, span: Callable[[Preference | Ranking, int], Span], limit: int
) -> Labelled | str:
    """`span` encodes one of a record's answers. Two that come out the same are not compared."""
    spans = [span(record, place) for place in range(len(record.responses))]
    pairs = [(first, second, p) for first, second, p in record.pairs() if spans[first] != spans[second]]
    if not pairs:
        return "identical"
    if max(len(own.tokens) + bool(own.targets) for own in spans) > limit:
        return "too_long"
    return Labelled(Comparison(spans, pairs), record.opener, record.tag)


def split(rows: Shelf[Labelled], settings: FittedStage) -> tuple[Shelf[Labelled], Shelf[Labelled]]:
    """The rows to train on, and those held out."""
    if not settings.held_out:
        return rows, Shelf()
    return divide(rows, hold_out((row.opener for row in rows), settings))
