"""Rows of other layouts that would parse, but lose part of their meaning. Each is refused with what to add."""

import re
from typing import Any

from charter.data_prep.readers.answers import prompt_and_answers
from charter.data_prep.readers.cells import BadRow, as_dialogue, as_text, is_turn
from charter.data_prep.readers.layouts import (
    ANSWER_COLUMNS,
    ANSWER_PAIRS,
    ASKING_COLUMNS,
    DIALOGUE_COLUMNS,
    PROMPT_COLUMNS,
    SYSTEM_COLUMNS,
    Columns,
    asking_column,
    has_prompt,
)
from charter.data_prep.readers.votes import spelled, vote_columns
from charter.data_prep.settings import Shape, as_list

_PROMPT_PARTS = ("instruction", "prompt", "question", "context", "input")
"""In the order in which they are offered to be joined."""
_ANSWER_CELLS = frozenset(ANSWER_COLUMNS).union(("responses", "samples"), *ANSWER_PAIRS)
_ORDERING = re.compile("rank|order|score|rating|reward|label|best|winner|prefer|vote|chos|select|correct")
_FIRST_KEYS = r"""role|content|from|messages|prompt|chosen|value(?=.*["']from["'])"""
_SERIALISED = re.compile(rf"""\s*(?:\[\s*)?\{{\s*["'](?:{_FIRST_KEYS})["']\s*:""", re.DOTALL)
_ASSISTANTS_TURN = re.compile(r"""["'](?:role|from)["']\s*:\s*["'](?:assistant|gpt|model)["']""", re.IGNORECASE)


def refuse_misreadings(columns: Columns, shape: Shape) -> None:
    _refuse_serialised(columns, shape)
    _refuse_vote_as_answer(columns, shape)
    if has_prompt(columns):
        _refuse_other_dialogue(columns)
        _refuse_lost_parts(columns)
    if shape != "prompts":
        _refuse_other_order(columns)


def _refuse_serialised(columns: Columns, shape: Shape) -> None:
    is_ours = "messages" in columns and ("responses" in columns or "samples" in columns)
    for name, cell in columns.items():
        if name in PROMPT_COLUMNS or name == "rejected":
            found = _is_serialised(cell)
        else:  # Stages and sheets keep whatever a model wrote.
            is_read = shape != "prompts" and name in _ANSWER_CELLS and not is_ours
            found = is_read and any(map(_is_serialised_answer, as_list(cell)))
        if found:
            raise BadRow(f"'{name}' holds JSON as text; save the rows as JSON Lines, with messages as lists")


def _is_serialised(cell: Any) -> bool:
    return isinstance(cell, str) and bool(_SERIALISED.match(cell))


def _is_serialised_answer(cell: Any) -> bool:
    """An answer may well be JSON, but hardly the assistant's own message."""
    return _is_serialised(cell) and bool(_ASSISTANTS_TURN.search(cell))


def _refuse_vote_as_answer(columns: Columns, shape: Shape) -> None:
    if "chosen" in columns and ("responses" in columns or "response_a" in columns or _votes_among(columns, shape)):
        raise BadRow(
            "'chosen' must be the better answer's text, not a vote among other columns; if it is a vote, say so "
            "with columns.label=chosen"
        )


def _votes_among(columns: Columns, shape: Shape) -> bool:
    """Whether 'chosen' names one of a pair of answers. It may repeat the better one's text instead."""
    pairs = ([columns[name] for name in pair] for pair in ANSWER_PAIRS if set(pair) <= columns.keys())
    is_read = shape != "prompts" and isinstance(columns["chosen"], str | int)
    return is_read and any(columns["chosen"] not in pair for pair in pairs)


def _refuse_other_dialogue(columns: Columns) -> None:
    """Turns that are not the prompt's cannot be joined to it as text."""
    asking = asking_column(columns)
    if asking != "messages" and columns.get("history"):
        raise BadRow(_left_out("history", "put the whole dialogue under 'messages'"))
    for name in DIALOGUE_COLUMNS:
        cell = columns.get(name)
        has_turns = isinstance(cell, list) or _is_serialised(cell)
        if asking and has_turns and cell is not columns[asking] and not _is_in_prompt(cell, columns):
            remedy = f"read it instead with columns.messages={name}"
            if not (isinstance(cell, list) and all(map(is_turn, cell))):
                remedy = "save it as a list of messages in JSON Lines"
            elif asking != "messages":
                remedy += f" (and {_as_system(asking, columns)}, if that is system text)"
            raise BadRow(_left_out(name, remedy))


def _refuse_lost_parts(columns: Columns) -> None:
    asking = asking_column(columns)
    filled = [name for name in _PROMPT_PARTS if columns.get(name)]
    if asking == "messages":  # Data sets often keep a `prompt` beside them, as a summary or in a chat template.
        lost = [name for name in ("instruction", "question") if name in filled]
        if lost := [name for name in lost if not _is_in_prompt(columns[name], columns)]:
            raise BadRow(_left_out(lost[0], f"put it in 'messages', or above them with {_as_system(lost[0], columns)}"))
        return
    for name in filled:
        if name == asking or (name, asking) == ("input", "instruction"):
            continue
        may_repeat = name in ASKING_COLUMNS or (name == "input" and "instruction" in columns)
        if not (may_repeat and _is_in_prompt(columns[name], columns)):
            option = _option("prompt", filled)
            are_texts = all(isinstance(columns[own], str | int) for own in filled)
            raise BadRow(_left_out(name, f"keep it, as with {option}" if are_texts else "put it in 'messages'"))


def _as_system(name: str, columns: Columns) -> str:
    """Naming a column for it hides the usual ones."""
    return _option("system", [*(own for own in SYSTEM_COLUMNS if own in columns), name])


def _option(usual: str, names: list[str]) -> str:
    return f"'columns.{usual}=[{','.join(names)}]'" if len(names) > 1 else f"columns.{usual}={names[0]}"


def _left_out(name: str, remedy: str) -> str:
    return f"'{name}' would be left out of the prompt; {remedy}, or drop it: columns.{name}=null"


def _is_in_prompt(cell: Any, columns: Columns) -> bool:
    """Whether the row's prompt has all that the cell asks, whatever the spacing."""
    read = _spaced(" ".join(turn.content for turn in prompt_and_answers(columns, "prompts").prompt))
    try:
        asked = [turn.content for turn in as_dialogue(cell) if turn.role != "assistant"]
    except BadRow:
        return isinstance(cell, str) and _spaced(as_text(cell)) in read
    return all(_spaced(text) in read for text in asked)


def _spaced(text: str) -> str:
    return " ".join(text.split())


def _refuse_other_order(columns: Columns) -> None:
    if not isinstance(answers := columns.get("responses"), list) or len(answers) <= 2:
        return
    votes = vote_columns(columns)
    if "ranks" not in columns:
        for name in sorted(columns.keys() - {"responses", *PROMPT_COLUMNS}):
            if name in votes or _ORDERING.search(name) or isinstance(columns[name], list):
                raise BadRow(
                    f"'responses' are read best first, and '{name}' may order them otherwise; give 'ranks', or if "
                    f"it does not, add columns.{name}=null"
                )
    elif not columns["ranks"] and (cast := [name for name in votes if spelled(columns[name])]):
        raise BadRow(
            f"'{cast[0]}' can choose between two answers only, and this row has {len(answers)}; rank them in "
            "'rank_1', 'rank_2' and so on"
        )
