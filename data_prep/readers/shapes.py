"""Row shapes: the records that a row gives, whatever container it came in."""

import json
from collections.abc import Iterator, Sequence
from typing import Any

from pydantic import ValidationError

from charter.data_prep.errors import explain
from charter.data_prep.readers.answers import Answered, prompt_and_answers, weigh_answers
from charter.data_prep.readers.cells import BadRow, Unlabelled, as_text, split_answer, whole
from charter.data_prep.readers.layouts import (
    ANSWER_COLUMNS,
    ASKING_COLUMNS,
    PROMPT_COLUMNS,
    TEXT_COLUMN,
    TYPE_COLUMN,
    Columns,
    columns_of,
    quiz_targets,
    with_usual_names,
)
from charter.data_prep.readers.misreadings import refuse_misreadings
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
    user,
)
from charter.data_prep.settings import Labels, Shape
from charter.data_prep.sheet import MAX_RANKED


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
        columns = with_usual_names(columns)
        refuse_misreadings(columns, shape)
        row = prompt_and_answers(columns, shape)
        if not row.prompt and columns.keys().isdisjoint(ASKING_COLUMNS):
            raise BadRow("there is no prompt; fill it in, or name its column with columns.prompt=NAME")
        if not row.prompt or row.prompt[-1].role != "user" or not row.prompt[-1].content:
            raise BadRow("the prompt must end on a user turn that is not empty")
        if not row.answers and shape not in ("prompts", "quizzes"):
            raise _no_answer(columns, shape)
        if shape != "prompts":
            weigh_answers(row, columns, shape, labels)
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


def _no_answer(columns: Columns, shape: Shape) -> BadRow:
    remedy = "use 'chosen' and 'rejected', or 'responses', or name their columns, as with columns.chosen=NAME"
    if shape == "conversations":
        remedy = (
            f"end 'messages' on one, add one of {', '.join(ANSWER_COLUMNS)}, or name its column with "
            "columns.response=NAME"
        )
    return BadRow(f"there is no answer; the row has only: {', '.join(columns):.200}; {remedy}")


def _own_id(columns: Columns) -> str:
    return whole(str(columns.get("id", ""))).strip()


def _provenance(columns: Columns) -> dict[str, Any]:
    if not isinstance(given := columns.get("provenance"), dict):
        return {}
    try:
        whole(json.dumps(given, ensure_ascii=False))
    except TypeError:
        raise BadRow("'provenance' has bytes that are not UTF-8; drop it with columns.provenance=null") from None
    return given


def _content_id(prompt: list[Message], answers: list[str]) -> str:
    return digest(([(message.role, message.content) for message in prompt], answers))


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


def _records(row: Answered, shape: Shape, shared: dict[str, Any]) -> Iterator[Record]:
    if shape == "prompts":
        yield Record(messages=row.prompt, **shared)
    elif shape == "conversations":
        for index in _demonstrated(row):
            yield Record(messages=[*row.prompt, assistant(row.answers[index])], **_for_answers(shared, index))
    elif row.ranks is not None and shape != "pairs":
        yield from _ranked(row, shape, shared)
    elif len(row.answers) != 2 and not row.sampled:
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


def _ranked(row: Answered, shape: Shape, shared: dict[str, Any]) -> Iterator[Record]:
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


def _ordered(row: Answered) -> tuple[list[int], list[int]]:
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


def _for_answers(shared: dict[str, Any], *indexes: int) -> dict[str, Any]:
    """`cut_off` lists the places of a row's unfinished answers, so a record with only some of them counts anew."""
    if not isinstance(cut_off := shared["provenance"].get("cut_off"), list):
        return shared
    places = [place for place, index in enumerate(indexes) if index in cut_off]
    return shared | {"provenance": shared["provenance"] | {"cut_off": places}}


def _demonstrated(row: Answered) -> Sequence[int]:
    """The places of the answers that are fit to imitate: of a labelled pair, the better one."""
    if row.sampled or len(row.answers) == 1:
        return range(len(row.answers))
    if row.ranks is not None:
        return _ordered(row)[1][:1]
    if row.voted and row.p_first == 0.5:
        raise Unlabelled("tied")
    (preference,) = _records(row, "preferences", {"id": ""})
    assert isinstance(preference, Preference)
    return [int(preference.p_first < 0.5)]
