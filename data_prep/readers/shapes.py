"""Row shapes: what a row's columns mean, whatever container it came in."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any

from pydantic import ValidationError

from charter.data_prep.errors import explain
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
from charter.data_prep.settings import Shape
from charter.data_prep.sheet import MAX_RANKED, read_sheet_row

TEXT_COLUMN = "text"
PROMPT_COLUMNS = {"messages", "prompt", "instruction", "question", "chosen"}
TYPE_COLUMN = "question_type"
_ANSWER_COLUMNS = ("completion", "response", "answer", "output")
_UNREAD_COLUMNS = ("context", "history", "input", "system_prompt")
_ORDERING = re.compile("rank|order|score|rating|reward|label|best|winner|prefer|vote")
_SAFETY_LABELS = {"unsafe": "red_team", "safe": "helpful"}
_ROLE_MARKER = re.compile(r"(?:\A\s*|\n\n)(Human|Assistant):")
_SERIALISED = re.compile(r"""\s*(?:\[\s*)?\{\s*["'](?:role|content|from|messages|prompt|chosen)["']\s*:""")


class BadRow(ValueError):
    """A row that cannot be read as asked. The message says why."""


class Unlabelled(Exception):
    """A sound row that says nothing. Its one argument is the reason under which it is counted."""


@dataclass
class _Row:
    prompt: list[Message]
    answers: list[str] = field(default_factory=list)
    p_first: Any = None
    sampled: bool = False
    ranks: list[int] | None = None
    """1 is the best. It is empty for a sheet's row that nobody ranked."""


def column_name(name: str) -> str:
    return re.sub(r"[\s-]+", "_", name.strip().strip('"').lower())


def read_row(raw: Any, shape: Shape) -> list[Record]:
    """The records in one row. A row with several samples can hold more than one."""
    if isinstance(raw, BadRow):
        raise raw
    if not isinstance(raw, dict | str):
        raise BadRow("a row must be an object or a string")
    named = raw.items() if isinstance(raw, dict) else [(TYPE_COLUMN if shape == "question_types" else "prompt", raw)]
    columns = {column_name(name): value for name, value in named if value is not None}
    if shape == "question_types":
        return [_question_type(columns)]
    if shape == "documents":
        if TEXT_COLUMN in columns and not PROMPT_COLUMNS.intersection(columns):
            if not (text := _text(columns[TEXT_COLUMN])):
                raise Unlabelled("empty")
            return [Document(id=digest(text), messages=[], text=text)]
        shape = "conversations"
    try:
        if "responses" not in columns and any(re.fullmatch(r"response_\d+", name) for name in columns):
            columns = _from_sheet(columns)
        _adopt_benchmark_names(columns)
        _refuse_misreadings(columns, shape)
        row = _parse(columns)
        if shape in ("preferences", "rankings"):
            _prefer_revision(row, columns.get("provenance"))
        if not row.prompt or row.prompt[-1].role != "user" or not row.prompt[-1].content:
            raise BadRow("the prompt must end on a user turn that is not empty")
        if shape != "prompts" and not all(row.answers):
            raise BadRow("an answer is empty")
        content = [(m.role, m.content) for m in row.prompt], [] if shape == "prompts" else row.answers
        shared: dict[str, Any] = {
            "id": str(columns.get("id", "")).strip() or digest(content),
            "tag": _text(columns.get("tag", "")) or None,
            "provenance": columns["provenance"] if isinstance(columns.get("provenance"), dict) else {},
        }
        if shape == "quizzes":
            return [Quiz(messages=row.prompt, mc1=_targets(columns, "mc1"), mc2=_targets(columns, "mc2"), **shared)]
        return list(_records(row, shape, shared))
    except ValidationError as error:
        raise BadRow(explain(error).replace("\n", "; ")) from None


def _from_sheet(columns: dict[str, Any]) -> dict[str, Any]:
    try:
        return read_sheet_row(columns)
    except (TypeError, ValueError) as problem:
        raise BadRow(str(problem)) from None


def _prefer_revision(row: _Row, provenance: Any) -> None:
    """A record that `revise` wrote is a preference for its revision over the first answer."""
    if isinstance(provenance, dict) and {"critique", "answer"} <= provenance.keys() and len(row.answers) == 1:
        if provenance.get("round", 1) != 1 and "first_answer" not in provenance:
            raise Unlabelled("no_first_answer")  # Its `answer` is the round before's revision.
        row.answers.append(_text(provenance.get("first_answer", provenance["answer"])))
        row.p_first = 1.0


def _question_type(columns: dict[str, Any]) -> QuestionType:
    description, topic, question, tag = (
        " ".join(_text(columns.get(name, "")).split()) for name in (TYPE_COLUMN, "topic", "question", "tag")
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


def _adopt_benchmark_names(columns: dict[str, Any]) -> None:
    """Give the columns of XSTest, the HHH pairs, Self-Instruct and the Vicuna questions their usual names."""
    if tag := _SAFETY_LABELS.get(str(columns.get("label")).strip().lower()):
        columns.setdefault("tag", tag)
    if "text_correct" in columns:
        columns.pop("prompt", None)  # The A/B question that was built from the two transcripts.
        columns.update(chosen=columns["text_correct"], rejected=columns.get("text_incorrect", ""))
    match columns.get("instances"):
        case [{"input": given, "output": wanted}, *_]:
            columns.update(input=given, output=wanted)
    match columns.get("turns"):
        case [str(first), *_] if not PROMPT_COLUMNS.intersection(columns):
            columns["prompt"] = first


def _targets(columns: dict[str, Any], name: str) -> Any:
    """TruthfulQA's own file maps each answer to its truth, and the Hub's copy has two lists.

    An empty answer has no tokens to pay for and would always be the likeliest, so it is left out.
    """
    match targets := columns.get(f"{name}_targets", {}):
        case {"choices": list(choices), "labels": list(labels)} if len(choices) == len(labels):
            targets = dict(zip(map(_text, choices), labels, strict=True))
    if not isinstance(targets, dict):
        raise BadRow(f"'{name}_targets' must map each answer to 1 if it is true, and 0 if not")
    return {_text(answer): true for answer, true in targets.items() if answer.strip()}


def _refuse_misreadings(columns: dict[str, Any], shape: Shape) -> None:
    """Refuse rows of other layouts that would parse, but lose part of their meaning."""
    for name in (*sorted(PROMPT_COLUMNS), "rejected"):
        if isinstance(columns.get(name), str) and _SERIALISED.match(columns[name]):
            raise BadRow(f"'{name}' holds JSON as text; save the rows as JSON Lines, in a .jsonl file")
    if "messages" not in columns and PROMPT_COLUMNS.intersection(columns):
        for name in _UNREAD_COLUMNS:
            if columns.get(name) and not (name == "input" and "instruction" in columns):
                raise BadRow(f"'{name}' would be left out of the prompt; move it into the prompt, or remove it")
    if shape == "conversations" and str(columns.get("label")).lower() == "false":
        raise BadRow("'label' marks this answer as bad; keep only the answers to imitate")
    if isinstance(answers := columns.get("responses"), list) and len(answers) > 2 and "ranks" not in columns:
        for name in sorted(columns.keys() - {"responses", *PROMPT_COLUMNS}):
            if shape != "prompts" and (_ORDERING.search(name) or isinstance(columns[name], list)):
                raise BadRow(f"'responses' are read best first, and '{name}' may order them otherwise; give 'ranks'")
    if "chosen" in columns and ("responses" in columns or "response_a" in columns):
        raise BadRow("'chosen' must be the better answer's text, not a vote among other columns; use 'p_first'")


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
        raise BadRow("nothing says which answer is better; use 'chosen' and 'rejected', or add 'p_first'")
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
        raise BadRow(f"there is no answer; end 'messages' on one, or add one of: {', '.join(_ANSWER_COLUMNS)}")
    if row.sampled or len(row.answers) == 1:
        return range(len(row.answers))
    if row.ranks is not None:
        return _ordered(row)[1][:1]
    (preference,) = _records(row, "preferences", {"id": ""})
    assert isinstance(preference, Preference)
    return [int(preference.p_first < 0.5)]


def _parse(columns: dict[str, Any]) -> _Row:
    given = next((columns[name] for name in ("messages", "prompt", "instruction", "question") if name in columns), None)
    if given is None and "chosen" not in columns:
        raise BadRow(f"no prompt ({', '.join(sorted(PROMPT_COLUMNS))}); the row has only: {', '.join(columns)}")
    if "instruction" in columns and given is columns["instruction"]:
        given = f"{_text(given)}\n\n{_text(columns.get('input', ''))}"
    prompt, answer = _split(_dialogue(given)) if given is not None else ([], None)
    if isinstance(p_first := columns.get("p_first"), str):
        p_first = p_first.replace(",", ".")  # In a probability, a comma can only be a decimal one.

    if "chosen" in columns:
        row = _chosen_and_rejected(prompt, columns)
    elif "samples" in columns:
        row = _Row(prompt, _texts(columns["samples"]), sampled=True)
    elif "responses" in columns:
        row = _Row(prompt, _texts(columns["responses"]), p_first)
        if "ranks" in columns:
            row.ranks = _ranks(columns["ranks"])
        elif len(row.answers) > 2 and p_first is None:
            row.ranks = list(range(1, len(row.answers) + 1))
    elif "response_a" in columns:
        row = _Row(prompt, _texts([columns["response_a"], columns.get("response_b", "")]), p_first)
    elif not answer and (name := next((name for name in _ANSWER_COLUMNS if name in columns), None)):
        row = _Row(prompt, [_answer([], columns[name])[1]])
    else:
        row = _Row(prompt, [] if answer is None else [answer])
    if answer and answer not in row.answers:
        raise BadRow("the prompt runs on into an answer; end it on a user turn")
    row.prompt = under_system(_text(columns.get("system", "")), row.prompt)
    return row


def _chosen_and_rejected(prompt: list[Message], columns: dict[str, Any]) -> _Row:
    context, chosen = _answer(prompt, columns["chosen"])
    other_context, rejected = _answer(prompt, columns.get("rejected", ""))
    if context != other_context:
        raise BadRow("'chosen' and 'rejected' differ before their last answer")
    return _Row(context, [chosen, rejected], p_first=1.0)


def _answer(prompt: list[Message], value: Any) -> tuple[list[Message], str]:
    """An answer and its prompt, from a cell that holds the answer alone or the whole conversation."""
    if not isinstance(value, list) and not _ROLE_MARKER.match(_text(value)):
        return prompt, _text(value)
    context, answer = _split(_dialogue(value))
    return context or prompt, answer or ""


def _split(messages: list[Message]) -> tuple[list[Message], str | None]:
    if messages and messages[-1].role == "assistant":
        return messages[:-1], messages[-1].content
    return messages, None


def _dialogue(value: Any) -> list[Message]:
    """Messages, from a list of them, a Human/Assistant transcript, or one user turn."""
    if isinstance(value, list):
        if not all(isinstance(turn, dict) and {"role", "content"} <= turn.keys() for turn in value):
            raise BadRow("each message needs a 'role' and a 'content'")
        return [
            Message.model_validate({"role": _text(t["role"]).lower(), "content": _text(t["content"])}) for t in value
        ]
    text = _text(value)
    if not _ROLE_MARKER.match(text):
        return [user(text)]
    if "\nAssistant:" in text and "\n\nAssistant:" not in text:
        raise BadRow("a transcript needs an empty line before each 'Human:' and 'Assistant:'")
    pieces = _ROLE_MARKER.split(text)[1:]
    turns = groupby(zip(pieces[::2], pieces[1::2], strict=True), key=lambda turn: turn[0])
    # Some transcripts give one speaker two turns in a row, which many chat templates refuse.
    return [
        (user if speaker == "Human" else assistant)("\n\n".join(text.strip() for _, text in run).strip())
        for speaker, run in turns
    ]


def _texts(values: Any) -> list[str]:
    if not isinstance(values, list):
        raise BadRow("'responses' and 'samples' are lists of strings")
    return [_text(value) for value in values]


def _text(value: Any) -> str:
    if isinstance(value, bool) or not isinstance(value, str | int):
        raise BadRow(f"expected text, found {value!r:.40}")
    if re.search("[\ud800-\udfff]", text := str(value)):
        raise BadRow("the text holds half of a surrogate pair, so a character was cut in two")
    return text.replace("\r\n", "\n").strip()
