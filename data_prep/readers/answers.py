"""What a row's columns say: its prompt, its answers, and which of them is better."""

import re
from dataclasses import dataclass, field
from typing import Any

from charter.data_prep.readers.cells import (
    BadRow,
    Unlabelled,
    as_answer,
    as_dialogue,
    as_lone_answer,
    as_text,
    as_texts,
    awaits_answer,
    split_answer,
)
from charter.data_prep.readers.layouts import (
    ANSWER_COLUMNS,
    ANSWERING_COLUMNS,
    PROMPT_COLUMNS,
    SYSTEM_COLUMNS,
    Columns,
    asking_column,
    has_prompt,
    other_answers,
)
from charter.data_prep.readers.votes import share_for_first, spelled, vote_columns
from charter.data_prep.records import Message, system, under_system, user
from charter.data_prep.settings import Labels, Shape


@dataclass
class Answered:
    prompt: list[Message]
    answers: list[str] = field(default_factory=list)
    p_first: Any = None
    sampled: bool = False
    voted: bool = False
    ranks: list[int] | None = None
    """1 is the best. It is empty for a sheet's row that nobody ranked."""


def prompt_and_answers(columns: Columns, shape: Shape) -> Answered:
    if not has_prompt(columns):
        raise BadRow(
            f"no prompt ({', '.join(sorted(PROMPT_COLUMNS))}); the row has only: {', '.join(columns):.200}; name the "
            "prompt's column with columns.prompt=NAME"
        )
    asking = asking_column(columns)
    prompt, answer = split_answer(_asked(columns, asking) if asking else [])
    if asking and isinstance(columns[asking], str):
        answer = answer or None  # A transcript's bare "Assistant:" asks for the answer, and is none.
    if not answer and shape not in ("prompts", "quizzes") and ANSWERING_COLUMNS & columns.keys() <= {"response_b"}:
        columns = columns | other_answers(columns)
    if isinstance(p_first := columns.get("p_first"), str):
        p_first = p_first.replace(",", ".").strip() or None  # In a probability, a comma can only be a decimal one.

    if "chosen" in columns:
        row = _two_answers(prompt, columns, ("chosen", "rejected"), 1.0)
    elif "samples" in columns:
        row = Answered(prompt, as_texts(columns["samples"]), sampled=True)
    elif "responses" in columns:
        row = Answered(prompt, as_texts(columns["responses"]), p_first)
        if "ranks" in columns:
            row.ranks = _ranks(columns["ranks"])
        elif len(row.answers) > 2 and p_first is None:
            row.ranks = list(range(1, len(row.answers) + 1))
    elif isinstance(columns.get("response_a"), list):
        row = _two_answers(prompt, columns, ("response_a", "response_b"), p_first)
    elif "response_a" in columns:
        row = Answered(prompt, as_texts([columns["response_a"], columns.get("response_b", "")]), p_first)
    elif (
        shape != "prompts" and not answer and (name := next((name for name in ANSWER_COLUMNS if name in columns), None))
    ):
        if (lone := as_lone_answer(prompt, columns[name])) is None:
            raise BadRow(f"'{name}' has other turns than the prompt's; put the whole conversation under 'messages'")
        row = Answered(prompt, [lone])
    else:
        row = Answered(prompt, [] if answer is None else [answer])
    if answer and answer not in row.answers:
        raise BadRow("the prompt runs on into an answer; end it on a user turn")
    row.prompt = under_system(_system_text(columns, row.prompt), row.prompt)
    return row


def _system_text(columns: Columns, prompt: list[Message]) -> str:
    """A column often repeats the dialogue's own system message."""
    texts = dict.fromkeys(as_text(columns[name]) for name in SYSTEM_COLUMNS if name in columns)
    return "\n\n".join(text for text in texts if text and system(text) not in prompt)


def _asked(columns: Columns, name: str) -> list[Message]:
    """An instruction or a question is what one person typed, so a dialogue that it quotes stays text."""
    cell = columns[name]
    if name == "instruction" and (given := as_text(columns.get("input", ""))):
        return [user(f"{as_text(cell)}\n\n{given}".strip())]
    is_typed = name == "instruction" or (name == "question" and not isinstance(cell, list))
    return [user(as_text(cell))] if is_typed and not awaits_answer(cell) else as_dialogue(cell)


def _two_answers(prompt: list[Message], columns: Columns, names: tuple[str, str], p_first: Any) -> Answered:
    (context, first), (other_context, second) = (as_answer(prompt, columns.get(name, "")) for name in names)
    if context != other_context:
        raise BadRow(f"'{names[0]}' and '{names[1]}' differ before their last answer")
    if prompt and isinstance(columns.get(names[0]), str):
        asked, turns = prompt[-1].content, [own.content for own in context if own.role == "user"]
        if not any(asked in turn or turn in asked for turn in turns):
            raise BadRow(
                f"'{names[0]}' is a transcript that lacks the prompt; if it is the whole conversation, add "
                "columns.prompt=null, and if it is only the answer, use 'responses' and 'p_first'"
            )
    return Answered(context, [first, second], p_first)


def _ranks(given: Any) -> list[int]:
    """A list that does not start from 1 may well hold scores, on which more is better."""
    texts = list(map(spelled, given)) if isinstance(given, list) else ["?"]
    if not all(re.fullmatch("[1-9]", text) for text in texts) or (texts and min(texts) != "1"):
        raise BadRow(f"ranks are whole numbers, with 1 for the best answer; found {given!r:.40}")
    return list(map(int, texts))


def weigh_answers(row: Answered, columns: Columns, shape: Shape, labels: Labels | None) -> None:
    """Take in what other columns say about the answers."""
    if shape in ("preferences", "rankings"):
        _prefer_revision(row, columns.get("provenance"))
    unranked_pair = len(row.answers) == 2 and row.p_first is None and not row.ranks and not row.sampled
    row.voted = unranked_pair and ("p_first" in columns or bool(vote_columns(columns)))
    if row.voted and shape != "pairs":
        row.p_first = share_for_first(columns, labels)
        if row.p_first is None:
            raise Unlabelled("unlabelled" if row.ranks is None else "unranked")
        row.ranks = None
    elif shape == "conversations" and spelled(columns.get("label")) in ("false", "0"):
        raise BadRow("'label' marks this answer as bad; keep only the answers to imitate, or set columns.label=null")
    if not all(row.answers):
        # People do vote on a model's empty answer. The row is sound, but that answer has no tokens to score.
        raise Unlabelled("empty_answer") if row.voted else BadRow("an answer is empty")


def _prefer_revision(row: Answered, provenance: Any) -> None:
    """A record that `revise` wrote is a preference for its revision over the first answer."""
    if isinstance(provenance, dict) and {"critique", "answer"} <= provenance.keys() and len(row.answers) == 1:
        if provenance.get("round", 1) != 1 and "first_answer" not in provenance:
            raise Unlabelled("no_first_answer")  # Its `answer` is the round before's revision.
        row.answers.append(as_text(provenance.get("first_answer", provenance["answer"])))
        row.p_first = 1.0
