"""Which of two answers is better, from a label or from several people's votes."""

import math
import re
import shlex
from collections.abc import Iterable, Mapping, Set
from statistics import fmean
from typing import Any

from charter.data_prep.readers.cells import BadRow, column_name
from charter.data_prep.settings import Labels, as_list

_LABEL = re.compile(r"labels?|votes?|winner|preference|preferred|choice|better|(better|safer)_response_id")
_NUMBERED = re.compile(r"(annotator|annotation|vote|rater|label)_?\d+")
_SIDES = {"a": 1.0, "b": 0.0, "first": 1.0, "second": 0.0, "left": 1.0, "right": 0.0}
_NAMED_SIDE = re.compile(r"(?:model|response|answer|output|completion)_?([ab])")
_TIES = ("tie", "tie_(bothbad)", "draw", "equal")
_CONVENTIONS = [("1", "2", "0"), ("0", "1", "-1"), ("1", "0", "0.5"), ("-1", "1", "0"), ("1", "-1", "0")]
_CONVENTIONS += [("1", "2", "3"), ("0", "1", "2"), ("true", "false", ""), ("false", "true", "")]
MOST_VALUES = 8


class UnstatedLabel(BadRow):
    """A label whose meaning only the user knows."""

    def __init__(self, column: str, value: str, values: Iterable[str]) -> None:
        super().__init__(f"'{column}' is {value:.40}, and nothing states which answer that stands for")
        self.values = set(values)


def vote_columns(columns: Iterable[str]) -> list[str]:
    return [name for name in columns if _LABEL.fullmatch(name) or _NUMBERED.fullmatch(name)]


def share_for_first(columns: Mapping[str, Any], labels: Labels | None) -> float | None:
    """The first answer's share of a row's votes, with half of each tie. None if nobody voted."""
    votes = [
        (name, value) for name in vote_columns(columns) for cell in as_list(columns[name]) if (value := spelled(cell))
    ]
    names = list(dict(votes))
    if len({_NUMBERED.sub(r"\1", name) for name in names}) > 1:
        raise BadRow(f"any of {', '.join(names)} may be the label; pick one, as in columns.label={names[0]}")
    stated = {}
    if labels:
        meanings = ((labels.first, 1.0), (labels.second, 0.0), (labels.tie, 0.5))
        stated = {spelled(value): share for values, share in meanings for value in values}
    shares = []
    for name, value in votes:
        if (share := stated.get(value, _evident(value, sides=not labels))) is None:
            raise UnstatedLabel(name, value, (own for _, own in votes if own not in _TIES))
        shares.append(share)
    return fmean(shares) if shares else None


def how_to_state(values: Set[str], labels: Labels | None) -> str:
    """What the user can type, given the labels that were met in rows with an unknown one."""
    met = ", ".join(f"{value:.20}" for value in sorted(values)[:MOST_VALUES]) + ", ..." * (len(values) > MOST_VALUES)
    if labels:
        known = {spelled(value) for value in (*labels.first, *labels.second, *labels.tie)}
        other = min(values - known)[:40]
        ties = f"[{','.join([*labels.tie, other])}]" if labels.tie else other
        return (
            f"'labels' does not list {other}. If that marks a tie, add {shlex.quote(f'labels.tie={ties}')}. "
            "If it marks a missing vote, leave the cell empty."
        )
    fitting = [own for own in _CONVENTIONS if values <= set(own)]
    if not fitting and len(values) == 2:
        fitting = [(min(values), max(values), ""), (max(values), min(values), "")]
    choices = [
        {"first": first, "second": second} | ({"tie": tie} if tie in values else {}) for first, second, tie in fitting
    ] or [{"first": "VALUE", "second": "VALUE", "tie": "VALUE"}]
    typed = dict.fromkeys(shlex.join(f"labels.{key}={value}" for key, value in own.items()) for own in choices)
    written = ", ".join(f"{key}: {value}" for key, value in choices[0].items())
    return (
        f"The labels are {met}. Charter does not guess their meaning. Add it to the command, as in one of:"
        + "".join(f"\n  {line}" for line in typed)
        + f"\nIn a recipe, that is `labels: {{{written}}}` beside `source`. If the column holds the probability that "
        "the first answer is better, add columns.p_first=NAME instead."
    )


def spelled(value: Any) -> str:
    """The same for `1` and a spreadsheet's `1,0`, and for `True` and `TRUE`. NaN is how pandas saves no vote."""
    text = "" if value is None else str(value).strip().lower()
    try:
        number = float(text.replace(",", "."))
    except ValueError:
        return text
    return "" if math.isnan(number) else str(number).removesuffix(".0")


def _evident(value: str, sides: bool) -> float | None:
    """What a word means. A number never says whether it counts from 0 or from 1."""
    if (word := column_name(value)) in _TIES:
        return 0.5
    return _SIDES.get(_NAMED_SIDE.sub(r"\1", word)) if sides else None
