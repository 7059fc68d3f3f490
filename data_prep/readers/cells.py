"""What one cell holds: text, a dialogue, or an answer."""

import re
from collections import Counter
from collections.abc import Iterable
from functools import lru_cache
from itertools import groupby
from typing import Any

from charter.data_prep.errors import CharterError
from charter.data_prep.readers.text import MAX_ROW, TOO_LONG
from charter.data_prep.records import Message, assistant, system, user

_ROLE_MARKER = re.compile(r"(?:\A\s*|\n\n)(Human|Assistant):")
_SURROGATE = re.compile("[\ud800-\udfff]")
_ROLES = {"system": system, "user": user, "human": user}
_ROLES |= dict.fromkeys(("assistant", "gpt", "chatgpt", "bing", "bard", "model"), assistant)


class BadRow(ValueError):
    """A row that cannot be read as asked. The message says why."""


class Unlabelled(Exception):
    """A sound row that says nothing. Its one argument is the reason under which it is counted."""


@lru_cache(maxsize=256)
def column_name(name: str) -> str:
    return re.sub(r"[\s-]+", "_", name.strip().strip('"').lower())


def header_names(header: Iterable[str], place: str) -> list[str]:
    """Of two columns with one name, nothing says which to read."""
    names = list(map(column_name, header))
    if twice := [name for name, count in Counter(names).items() if name and count > 1]:
        raise CharterError(f"{place}: two columns are named '{twice[0]}'.")
    return names


def as_text(value: Any) -> str:
    if isinstance(value, BadRow):
        raise value
    if isinstance(value, bytes):
        raise BadRow(f"expected text, found bytes that are not UTF-8: {value!r:.40}")
    if isinstance(value, bool) or not isinstance(value, str | int):
        raise BadRow(f"expected text, found {value!r:.40}")
    return whole(str(value)).replace("\r\n", "\n").strip()


def whole(text: str) -> str:
    """The text, if it is within the limit and can be written as UTF-8."""
    if len(text) > MAX_ROW:
        raise BadRow(TOO_LONG)
    if _SURROGATE.search(text):
        raise BadRow("the text holds half of a surrogate pair, so a character was cut in two")
    return text


def as_texts(values: Any) -> list[str]:
    if not isinstance(values, list):
        raise BadRow("'responses' and 'samples' are lists of strings; for one answer, add columns.response=responses")
    return [as_text(value) for value in values]


def is_turn(value: Any) -> bool:
    return isinstance(value, dict) and ({"role", "content"} <= value.keys() or {"from", "value"} <= value.keys())


def _is_transcript(value: Any) -> bool:
    """A prompt may well start with "Human:". A transcript has both speakers, or opens as hh-rlhf's do."""
    if not _ROLE_MARKER.match(text := as_text(value)):
        return False
    if _lacks_empty_lines(text):
        raise BadRow("a transcript needs an empty line before each 'Human:' and 'Assistant:'")
    return len(set(_ROLE_MARKER.findall(text))) > 1 or value.startswith(("\n\n", "\r\n\r\n"))


def _lacks_empty_lines(text: str) -> bool:
    return bool(_ROLE_MARKER.match(text)) and "\nAssistant:" in text and "\n\nAssistant:" not in text


def awaits_answer(value: Any) -> bool:
    """Whether it has the very form of hh-rlhf's prompts, which nobody types by chance."""
    text = value.replace("\r\n", "\n") if isinstance(value, str) else ""
    return text.startswith("\n\nHuman:") and text.rstrip().endswith("\n\nAssistant:")


def as_dialogue(value: Any) -> list[Message]:
    """Messages, from a list of them, a Human/Assistant transcript, or one user turn."""
    if isinstance(value, list):
        return list(map(_message, value))
    return _turns(as_text(value)) if _is_transcript(value) else [user(as_text(value))]


def _turns(text: str) -> list[Message]:
    pieces = _ROLE_MARKER.split(text)[1:]
    turns = groupby(zip(pieces[::2], pieces[1::2], strict=True), key=lambda turn: turn[0])
    # Some transcripts give one speaker two turns in a row, which many chat templates refuse.
    return [
        (user if speaker == "Human" else assistant)("\n\n".join(text.strip() for _, text in run).strip())
        for speaker, run in turns
    ]


def as_answer(prompt: list[Message], value: Any) -> tuple[list[Message], str]:
    """An answer and its prompt, from a cell that holds the answer alone or the whole conversation."""
    value = [value] if is_turn(value) else value
    if not isinstance(value, list) and not _is_transcript(value):
        return prompt, as_text(value).removeprefix("Assistant:").lstrip()
    context, answer = split_answer(as_dialogue(value))
    if not context or context == prompt[-len(context) :]:
        return prompt, answer or ""
    if isinstance(value, list) and context[0].role == "assistant" and prompt and prompt[-1] not in context:
        return prompt + context, answer or ""
    return context, answer or ""


def as_lone_answer(prompt: list[Message], value: Any) -> str | None:
    """Text that has turns of its own is a dialogue that the answer writes. None for such a list of messages."""
    if isinstance(value, str) and _lacks_empty_lines(text := as_text(value)):
        repeats_prompt = any(f"Human: {turn.content}\nAssistant:" in text for turn in prompt[-1:])
        if not repeats_prompt:
            return text
    context, answer = as_answer(prompt, value)
    if [own for own in context if own.role != "system"] == [own for own in prompt if own.role != "system"]:
        return answer
    return as_text(value) if isinstance(value, str) else None


def split_answer(messages: list[Message]) -> tuple[list[Message], str | None]:
    if messages and messages[-1].role == "assistant":
        return messages[:-1], messages[-1].content
    return messages, None


def _message(turn: Any) -> Message:
    turn = {column_name(name): value for name, value in turn.items()} if isinstance(turn, dict) else {}
    if turn.get("tool_calls") or turn.get("function_call"):
        raise BadRow("a message calls a tool, and only text is read")
    if not is_turn(turn):
        raise BadRow("each message needs a 'role' and a 'content', or a 'from' and a 'value'")
    role, content = turn.get("role") or turn.get("from"), turn.get("content" if turn.get("role") else "value")
    if isinstance(content, list):
        if not all(isinstance(part, dict) and part.get("type") == "text" for part in content):
            raise BadRow("a message has a part that is not text")
        content = "\n\n".join(as_text(part.get("text")) for part in content)
    if (known := _ROLES.get(as_text(role).lower())) is None:
        raise BadRow(f"a message has the role {role!r:.40}; the roles are {', '.join(_ROLES)}")
    return known(as_text(content))
