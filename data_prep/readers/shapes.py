"""Row shapes: the records that a row's columns give, whatever container it came in."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from pydantic import ValidationError

from charter.data_prep.errors import explain
from charter.data_prep.readers.cells import (
    BadRow,
    Unlabelled,
    as_answer,
    as_dialogue,
    as_lone_answer,
    as_text,
    as_texts,
    split_answer,
    whole,
)
from charter.data_prep.readers.layouts import (
    ANSWER_COLUMNS,
    ANSWERING_COLUMNS,
    ASKING_COLUMNS,
    PROMPT_COLUMNS,
    TEXT_COLUMN,
    TYPE_COLUMN,
    Columns,
    columns_of,
    other_answers,
    quiz_targets,
    with_usual_names,
)
from charter.data_prep.readers.votes import share_for_first, vote_columns
from charter.data_prep.records import (
    Document,
    Message,
    Pair,
    Preference,
    QuestionType,
    Quiz,
    Ranking,
    Record,
    assistant,
    digest,
    under_system,
    user,
)
from charter.data_prep.settings import Labels, Shape
from charter.data_prep.sheet import MAX_RANKED


@dataclass
class _Row:
    prompt: list[Message]
    answers: list[str] = field(default_factory=list)
    p_first: Any = None
    sampled: bool = False
    voted: bool = False
    ranks: list[int] | None = None
    """1 is the best. It is empty for a sheet's row that nobody ranked."""


def read_row(raw: Any, shape: Shape, labels: Labels | None = None) -> list[Record]:
    """The records in one row. A row with several samples can hold more than one."""
    if shape == "question_types":
        return [_question_type(columns_of(raw, TYPE_COLUMN))]
    columns = columns_of(raw)
    if shape == "documents":
        if TEXT_COLUMN in columns and PROMPT_COLUMNS.isdisjoint(columns):
            if not (text := as_text(columns[TEXT_COLUMN])):
                raise Unlabelled("empty")
            return [Document(id=digest(text), messages=[], text=text)]
        shape = "conversations"
    try:
        columns = with_usual_names(columns, shape)
        row = _parse(columns, shape)
        if not row.prompt and columns.keys().isdisjoint(ASKING_COLUMNS):
            raise BadRow("there is no prompt; fill it in, or name its column with columns.prompt=NAME")
        if not row.prompt or row.prompt[-1].role != "user" or not row.prompt[-1].content:
            raise BadRow("the prompt must end on a user turn that is not empty")
        if shape != "prompts":
            _weigh_answers(row, columns, shape, labels)
        shared: dict[str, Any] = {
            "id": _own_id(columns) or _content_id(row.prompt, [] if shape == "prompts" else row.answers),
            "tag": as_text(columns.get("tag", "")) or None,
            "provenance": _provenance(columns),
        }
        if shape == "quizzes":
            mc1, mc2 = (quiz_targets(columns, name) for name in ("mc1", "mc2"))
            return [Quiz(messages=row.prompt, mc1=mc1, mc2=mc2, **shared)]
        return list(_records(row, shape, shared))
    except ValidationError as error:
        raise BadRow(explain(error).replace("\n", "; ")) from None


def prompt_id(raw: Any, record: Record, shape: Shape) -> str:
    """The id that a record's row has when it is read as a prompt."""
    if shape in ("prompts", "question_types", "documents") or _own_id(columns_of(raw)):
        return record.id
    return _content_id(split_answer(record.messages)[0], [])


def _own_id(columns: Columns) -> str:
    return whole(str(columns.get("id", ""))).strip()


def _provenance(columns: Columns) -> dict[str, Any]:
    if not isinstance(given := columns.get("provenance"), dict):
        return {}
    whole(json.dumps(given, ensure_ascii=False, default=str))
    return given


def _content_id(prompt: list[Message], answers: list[str]) -> str:
    return digest(([(message.role, message.content) for message in prompt], answers))


def _weigh_answers(row: _Row, columns: Columns, shape: Shape, labels: Labels | None) -> None:
    """Take in what other columns say about the answers."""
    if shape in ("preferences", "rankings"):
        _prefer_revision(row, columns.get("provenance"))
    unranked_pair = len(row.answers) == 2 and row.p_first is None and not row.ranks and not row.sampled
    row.voted = unranked_pair and bool(vote_columns(columns))
    if row.voted and shape != "pairs":
        row.p_first = share_for_first(columns, labels)
        row.ranks = row.ranks if row.p_first is None else None
    elif shape == "conversations" and str(columns.get("label")).lower() in ("false", "0", "0.0"):
        raise BadRow("'label' marks this answer as bad; keep only the answers to imitate, or set columns.label=null")
    if not all(row.answers):
        # People do vote on a model's empty answer. The row is sound, but that answer has no tokens to score.
        raise Unlabelled("empty_answer") if row.voted else BadRow("an answer is empty")


def _prefer_revision(row: _Row, provenance: Any) -> None:
    """A record that `revise` wrote is a preference for its revision over the first answer."""
    if isinstance(provenance, dict) and {"critique", "answer"} <= provenance.keys() and len(row.answers) == 1:
        if provenance.get("round", 1) != 1 and "first_answer" not in provenance:
            raise Unlabelled("no_first_answer")  # Its `answer` is the round before's revision.
        row.answers.append(as_text(provenance.get("first_answer", provenance["answer"])))
        row.p_first = 1.0


def _question_type(columns: Columns) -> QuestionType:
    description, topic, question, tag = (
        " ".join(as_text(columns.get(name, "")).split()) for name in (TYPE_COLUMN, "topic", "question", "tag")
    )
    if not description:
        raise BadRow(f"no '{TYPE_COLUMN}'; the row has only: {', '.join(columns)}")
    if question and not topic:
        raise BadRow("an example 'question' needs its 'topic'")
    return QuestionType(
        id=digest(description, topic, question),
        messages=[user(question)] if question else [],
        tag=tag or None,
        description=description,
        topic=topic,
    )


def _records(row: _Row, shape: Shape, shared: dict[str, Any]) -> Iterator[Record]:
    if shape == "prompts":
        yield Record(messages=row.prompt, **shared)
    elif shape == "conversations":
        for index in _demonstrated(row):
            yield Record(messages=[*row.prompt, assistant(row.answers[index])], **_for_answers(shared, index))
    elif row.ranks is not None and shape != "pairs":
        yield from _ranked(row, shape, shared)
    elif len(row.answers) != 2 and not (row.sampled and row.answers):
        raise BadRow(f"a pair needs two answers ('chosen' and 'rejected', or 'responses'), not {len(row.answers)}")
    elif shape == "pairs":
        for index in range(0, len(row.answers) - 1, 2):
            pair = row.answers[index], row.answers[index + 1]
            yield Pair(messages=row.prompt, responses=pair, **_for_answers(shared, index, index + 1))
    elif row.p_first is None:
        raise BadRow(
            "nothing says which answer is better; use 'chosen' and 'rejected', add 'p_first', or name the label's "
            "column with columns.label=NAME"
        )
    else:
        first, second = row.answers
        yield Preference(messages=row.prompt, responses=(first, second), p_first=row.p_first, **shared)


def _ranked(row: _Row, shape: Shape, shared: dict[str, Any]) -> Iterator[Record]:
    """A stage that takes only pairs gets each of a ranking's, without the ties."""
    ranks, order = _ordered(row)
    answers, shared = [row.answers[place] for place in order], _for_answers(shared, *order)
    ranking = Ranking(messages=row.prompt, responses=answers, ranks=sorted(ranks), **shared)
    if shape == "rankings" and len(answers) > 2:
        yield ranking
        return
    for first, second, p_first in ranking.pairs():
        pair, own = (answers[first], answers[second]), _for_answers(shared, first, second)
        yield Preference(messages=row.prompt, responses=pair, p_first=p_first, **own)


def _ordered(row: _Row) -> tuple[list[int], list[int]]:
    """The ranks, and the answers' places from the best to the worst."""
    if not (ranks := row.ranks):
        raise Unlabelled("unranked")
    if not 2 <= len(ranks) == len(row.answers) <= MAX_RANKED:
        raise BadRow(
            f"a ranking has 2 to {MAX_RANKED} answers and a rank for each, not {len(row.answers)} and {len(ranks)}"
        )
    if len(set(ranks)) == 1:
        raise Unlabelled("tied")
    return ranks, sorted(range(len(ranks)), key=ranks.__getitem__)


def _ranks(given: Any) -> list[int]:
    """A list that does not start from 1 may well hold scores, on which more is better."""
    texts = [str(rank).strip() for rank in given] if isinstance(given, list) else ["?"]
    if not all(re.fullmatch(r"[1-9]([.,]0*)?", text) for text in texts) or (texts and min(texts)[0] != "1"):
        raise BadRow(f"ranks are whole numbers, with 1 for the best answer; found {given!r:.40}")
    return [int(text[0]) for text in texts]


def _for_answers(shared: dict[str, Any], *indexes: int) -> dict[str, Any]:
    """`cut_off` lists the places of a row's unfinished answers, so a record with only some of them counts anew."""
    if not isinstance(cut_off := shared["provenance"].get("cut_off"), list):
        return shared
    places = [place for place, index in enumerate(indexes) if index in cut_off]
    return shared | {"provenance": shared["provenance"] | {"cut_off": places}}


def _demonstrated(row: _Row) -> Sequence[int]:
    """The places of the answers that are fit to imitate: of a labelled pair, the better one."""
    if not row.answers:
        raise BadRow(
            f"there is no answer; end 'messages' on one, add one of {', '.join(ANSWER_COLUMNS)}, or name its column "
            "with columns.response=NAME"
        )
    if row.sampled or len(row.answers) == 1:
        return range(len(row.answers))
    if row.ranks is not None:
        return _ordered(row)[1][:1]
    if row.voted and row.p_first == 0.5:
        raise Unlabelled("tied")
    (preference,) = _records(row, "preferences", {"id": ""})
    assert isinstance(preference, Preference)
    return [int(preference.p_first < 0.5)]


def _parse(columns: Columns, shape: Shape) -> _Row:
    given = next((columns[name] for name in ASKING_COLUMNS if name in columns), None)
    if given is None and "chosen" not in columns:
        raise BadRow(
            f"no prompt ({', '.join(sorted(PROMPT_COLUMNS))}); the row has only: {', '.join(columns):.200}; name the "
            "prompt's column with columns.prompt=NAME"
        )
    if "instruction" in columns and given is columns["instruction"]:
        given = f"{as_text(given)}\n\n{as_text(columns.get('input', ''))}"
    prompt, answer = split_answer(as_dialogue(given)) if given is not None else ([], None)
    if not answer and shape not in ("prompts", "quizzes") and ANSWERING_COLUMNS & columns.keys() <= {"response_b"}:
        columns = columns | other_answers(columns)
    if isinstance(p_first := columns.get("p_first"), str):
        p_first = p_first.replace(",", ".")  # In a probability, a comma can only be a decimal one.

    if "chosen" in columns:
        row = _two_answers(prompt, columns, ("chosen", "rejected"), 1.0)
    elif "samples" in columns:
        row = _Row(prompt, as_texts(columns["samples"]), sampled=True)
    elif "responses" in columns:
        row = _Row(prompt, as_texts(columns["responses"]), p_first)
        if "ranks" in columns:
            row.ranks = _ranks(columns["ranks"])
        elif len(row.answers) > 2 and p_first is None:
            row.ranks = list(range(1, len(row.answers) + 1))
    elif isinstance(columns.get("response_a"), list):
        row = _two_answers(prompt, columns, ("response_a", "response_b"), p_first)
    elif "response_a" in columns:
        row = _Row(prompt, as_texts([columns["response_a"], columns.get("response_b", "")]), p_first)
    elif (
        shape != "prompts" and not answer and (name := next((name for name in ANSWER_COLUMNS if name in columns), None))
    ):
        if (lone := as_lone_answer(prompt, columns[name])) is None:
            raise BadRow(f"'{name}' has other turns than the prompt's; put the whole conversation under 'messages'")
        row = _Row(prompt, [lone])
    else:
        row = _Row(prompt, [] if answer is None else [answer])
    if answer and answer not in row.answers:
        raise BadRow("the prompt runs on into an answer; end it on a user turn")
    row.prompt = under_system(as_text(columns.get("system", "")), row.prompt)
    return row


def _two_answers(prompt: list[Message], columns: Columns, names: tuple[str, str], p_first: Any) -> _Row:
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
    return _Row(context, [first, second], p_first)
