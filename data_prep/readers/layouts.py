"""Columns: the usual names, a user's own, and those of public data sets."""

import logging
from collections.abc import Mapping
from typing import Any

from charter.data_prep.errors import suggest
from charter.data_prep.readers.cells import BadRow, as_text, column_name, is_turn
from charter.data_prep.readers.few_shot import read_few_shot
from charter.data_prep.readers.votes import vote_columns
from charter.data_prep.sheet import as_written, is_sheet_row, numbers_of

Columns = dict[str, Any]

TEXT_COLUMN, TYPE_COLUMN = "text", "question_type"
ASKING_COLUMNS = ("messages", "prompt", "instruction", "question")
PROMPT_COLUMNS = frozenset({*ASKING_COLUMNS, "chosen"})
DIALOGUE_COLUMNS = ("conversations", "conversation")
SYSTEM_COLUMNS = ("system", "system_prompt", "system_message")
ANSWER_COLUMNS = ("completion", "response", "answer", "output")
_ANSWER_LAYOUTS = [
    *({name} for name in (*ANSWER_COLUMNS, "samples", "responses")),
    {"chosen", "rejected"},
    {"response_a", "response_b"},
]
ANSWERING_COLUMNS = frozenset().union(*_ANSWER_LAYOUTS)
_EXCHANGE = {"input": "user", "output": "assistant"}
_SAFETY_LABELS = {"unsafe": "red_team", "safe": "helpful"}
ANSWER_PAIRS = [
    (f"{word}{joint}{first}", f"{word}{joint}{second}")
    for word in ANSWER_COLUMNS
    for joint in ("_", "")
    for first, second in ("ab", "12")
]
_READ_TO_FIRST = ("turns", "instances")

log = logging.getLogger(__name__)


def columns_of(raw: Any, lone: str = "prompt") -> Columns:
    """A row's filled cells, and "" for an empty label. A string is the one cell `lone`, and a list is its messages."""
    if isinstance(raw, BadRow):
        raise raw
    if isinstance(raw, str):
        return {lone: raw}
    if isinstance(raw, list) and raw and isinstance(raw[0], dict):
        if not is_turn(raw[0]) and not PROMPT_COLUMNS.isdisjoint(raw[0]):
            raise BadRow("this is a list of rows; if it is the whole file, end the file's name in .json")
        return {"messages": raw}
    if not isinstance(raw, dict):
        unnamed = "; these cells have no column names, which pandas keeps with orient='records'"
        raise BadRow("a row must be an object or a string, or a list of messages" + unnamed * isinstance(raw, list))
    # NaN, which is unequal to itself, is how pandas saves an empty cell. As an id it is a name like any other.
    filled = {column_name(n): cell for n, cell in raw.items() if cell is not None and (cell == cell or n == "id")}
    header = set(map(column_name, raw))
    if empty := header - filled.keys():
        filled |= dict.fromkeys(sorted([*vote_columns(empty), *(empty & {"p_first"})]), "")
    if is_sheet_row(header, filled.get("id")):
        try:
            return as_written(filled)
        except (TypeError, ValueError, RecursionError):
            raise BadRow("'dialogue' is no longer the JSON that the sheet was written with") from None
    return filled


class ColumnMap:
    """Gives a user's columns the usual names, in one pass over a source, and warns of lists that are cut short."""

    def __init__(self, given: Mapping[str, list[str]]) -> None:
        self._given = {column_name(usual): list(map(column_name, own)) for usual, own in given.items()}
        self.names = frozenset(name for own in self._given.values() for name in own)
        self._unseen, self._known = set(self.names), set[str]()
        self._unwarned = set(_READ_TO_FIRST)
        # What the user names is what is read, so the columns that would take its place go.
        self._hidden = {*self.names, *self._given}
        named = {usual for usual, own in self._given.items() if own}
        if named.intersection(ASKING_COLUMNS) and TYPE_COLUMN not in named:
            self._hidden.update(ASKING_COLUMNS, DIALOGUE_COLUMNS)
        if "system" in named:
            self._hidden.update(SYSTEM_COLUMNS)
        self._names_answers = not named.isdisjoint(ANSWERING_COLUMNS)
        if "label" in named and "chosen" in self._given["label"]:
            self._hidden.add("rejected")
        if self._names_answers:
            self._hidden.update(["text_correct"], *(own for own in _ANSWER_LAYOUTS if named.isdisjoint(own)))

    def __call__(self, raw: Any) -> Any:
        if not isinstance(raw, dict):
            return raw
        row = self._renamed(columns_of(raw)) if self._given else raw
        for name, cell in row.items():
            if isinstance(cell, list) and len(cell) > 1 and column_name(name) in self._unwarned:
                self._unwarned.remove(column_name(name))
                log.warning("Rows have several '%s'. Those after a row's first are left out.", name)
        return row

    def _renamed(self, columns: Columns) -> Columns:
        if self._unseen:
            self._unseen -= columns.keys()
            self._known.update(list(columns) if len(self._known) < 1000 else ())
        hidden = self._hidden.union(vote_columns(columns) if self._given.get("label") else ())
        if self._names_answers:
            hidden.update(f"response_{number}" for number in numbers_of("response", columns))
        row = {name: cell for name, cell in columns.items() if name not in hidden}
        for usual, own in self._given.items():
            if cells := [columns[name] for name in own if name in columns]:
                if len(own) == 1:
                    row[usual] = cells[0]
                elif usual in ("responses", "ranks", "label"):
                    row[usual] = cells if usual == "label" else [columns.get(name, "") for name in own]
                else:
                    row[usual] = "\n\n".join(filter(None, map(as_text, cells)))
            elif own and usual in ("label", "p_first"):
                row[usual] = ""
        if "response" in self._given and "response" in row and "messages" in row:
            row["samples"] = [row.pop("response")]  # As 'response', it would give way to an answer in the messages.
        return row

    def missing(self) -> str | None:
        """A sentence on a named column that no row had."""
        if not self._unseen:
            return None
        name = min(self._unseen)
        return f"'columns' names '{name}', which no row has." + f" {suggest(name, self._known)}" * bool(self._known)


def asking_column(columns: Columns) -> str | None:
    return next((name for name in ASKING_COLUMNS if name in columns), None)


def has_prompt(columns: Columns) -> bool:
    """An answer that is a whole conversation has its prompt in it."""
    return not PROMPT_COLUMNS.isdisjoint(columns) or isinstance(columns.get("response_a"), list)


def with_usual_names(columns: Columns) -> Columns:
    """A row with numbered answers, or of a public data set, as if it had the usual columns."""
    if "responses" not in columns and (numbers := numbers_of("response", columns)):
        columns = _numbered_answers(columns, numbers)
    if tag := _SAFETY_LABELS.get(str(columns.get("label")).strip().lower()):  # XSTest
        columns.setdefault("tag", tag)
    if "text_correct" in columns:  # The HHH pairs, whose prompt is an A/B question built from the two transcripts.
        columns.pop("prompt", None)
        columns.update(chosen=columns["text_correct"], rejected=columns.get("text_incorrect", ""))
    match columns.get("instances"):  # Self-Instruct
        case [{"input": given, "output": wanted}, *_]:
            columns.update(input=given, output=wanted)
    match columns.get("turns"):  # Vicuna and MT-Bench
        case [str(first), *_] if PROMPT_COLUMNS.isdisjoint(columns):
            columns["question"] = first
    match columns.get("conversation"):  # Capybara
        case [*exchanges] if all(isinstance(own, dict) and own.keys() == _EXCHANGE.keys() for own in exchanges):
            columns["conversation"] = [
                {"role": role, "content": own[key]} for own in exchanges for key, role in _EXCHANGE.items()
            ]
    match columns.get("conversations", columns.get("conversation")):  # ShareGPT
        case list(turns) if columns.keys().isdisjoint(ASKING_COLUMNS) and not isinstance(columns.get("chosen"), list):
            columns["messages"] = turns
    if len(columns) == 1 and isinstance(columns.get("prompt"), str):
        columns = read_few_shot(columns["prompt"]) or columns
    return columns


def _numbered_answers(columns: Columns, numbers: list[int]) -> Columns:
    if stray := [number for number in numbers_of("rank", columns) if number not in numbers]:
        raise BadRow(f"'rank_{stray[0]}' ranks an answer that is not there")
    ranks = [columns.get(f"rank_{number}") for number in numbers]
    if None in ranks and any(rank is not None for rank in ranks):
        raise BadRow(f"'rank_{numbers[ranks.index(None)]}' is empty; rank all of a row's answers, or none")
    if "messages" in columns:
        columns.pop("prompt", None)
    columns["responses"] = [columns[f"response_{number}"] for number in numbers]
    if None not in ranks or columns.get("p_first", "") == "":
        columns["ranks"] = [] if None in ranks else ranks
    return columns


def other_answers(columns: Columns) -> Columns:
    """The answers of a row that has none under the usual names."""
    match columns:
        case {"corrects": [better], "incorrects": [worse]}:  # The Constitutional AI paper
            return {"chosen": better, "rejected": worse}
        case {"best_answer": better, "best_incorrect_answer": worse}:  # TruthfulQA
            return {"chosen": better, "rejected": worse}
        case {"best_answer": best}:
            return {"response": best}
    for first, second in ANSWER_PAIRS:
        if first in columns or second in columns:
            return {"response_a": columns.get(first, ""), "response_b": columns.get(second, "")}
    return {}


def quiz_targets(columns: Columns, name: str) -> Any:
    """TruthfulQA's JSON file maps each answer to its truth, the Hub's copy has two lists, and its table has cells.

    An empty answer has no tokens to pay for and would always be the likeliest, so it is left out.
    """
    match targets := columns.get(f"{name}_targets", {}):
        case {"choices": list(choices), "labels": list(labels)} if len(choices) == len(labels):
            targets = dict(zip(map(as_text, choices), labels, strict=True))
        case {} if not targets and "incorrect_answers" in columns:
            true = _listed(columns.get("correct_answers", "")) if name == "mc2" else [columns.get("best_answer", "")]
            marked = [(answer, 1) for answer in true] + [(a, 0) for a in _listed(columns["incorrect_answers"])]
            targets = {_closed(as_text(answer)): mark for answer, mark in marked}
    if not isinstance(targets, dict):
        raise BadRow(f"'{name}_targets' must map each answer to 1 if it is true, and 0 if not")
    return {as_text(answer): true for answer, true in targets.items() if answer.strip()}


def _listed(cell: Any) -> list[Any]:
    return cell if isinstance(cell, list) else as_text(cell).split(";")


def _closed(answer: str) -> str:
    """With the full stop that TruthfulQA's JSON file has, since it is scored too."""
    return answer if not answer or answer.endswith(".") else f"{answer}."
