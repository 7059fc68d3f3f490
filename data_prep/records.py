"""The records that stages read and write."""

import hashlib
import json
from collections import Counter
from dataclasses import dataclass, field
from itertools import permutations
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from charter.data_prep.errors import CharterError
from charter.data_prep.shelf import Shelf


class Message(BaseModel):
    model_config = ConfigDict(frozen=True)

    role: Literal["system", "user", "assistant"]
    content: str


def system(content: str) -> Message:
    return Message(role="system", content=content)


def user(content: str) -> Message:
    return Message(role="user", content=content)


def assistant(content: str) -> Message:
    return Message(role="assistant", content=content)


def under_system(text: str, messages: list[Message]) -> list[Message]:
    """The dialogue under one system message: `text`, then whatever system text the dialogue had."""
    parts = [part for part in (text, *(m.content for m in messages if m.role == "system")) if part]
    turns = [m for m in messages if m.role != "system"]
    return [system("\n\n".join(parts)), *turns] if parts else turns


class Record(BaseModel):
    """A prompt if `messages` ends on a user turn, and a conversation if it ends on an answer."""

    id: str
    messages: list[Message]
    tag: str | None = None
    provenance: dict[str, Any] = {}

    @property
    def opener(self) -> str:
        """The first user turn."""
        return next(message.content for message in self.messages if message.role == "user")

    @property
    def texts(self) -> list[str]:
        return [message.content for message in self.messages]

    def to_line(self) -> str:
        return self.model_dump_json(exclude_defaults=True) + "\n"


class Samples(Record):
    """A prompt with sampled answers, in no order of merit."""

    samples: list[str]


class Pair(Record):
    """A prompt with two answers."""

    responses: tuple[str, str]


class Preference(Pair):
    """A pair with the probability that its first answer is the better one."""

    p_first: float = Field(ge=0, le=1)

    @property
    def better(self) -> str:
        return self.responses[self.p_first < 0.5]

    def pairs(self) -> list[tuple[int, int, float]]:
        """(an answer's place, another's, the probability that the first is better)."""
        return [(0, 1, self.p_first)]


class Ranking(Record):
    """A prompt with three or more answers, best first. Answers with equal `ranks` are tied."""

    responses: list[str]
    ranks: list[int]

    def pairs(self) -> list[tuple[int, int, float]]:
        """As a `Preference` gives them. A tie says nothing, so it is left out."""
        return [(a, b, 1.0) for a, b in permutations(range(len(self.ranks)), 2) if self.ranks[a] < self.ranks[b]]


class Document(Record):
    """Running text, with no turns."""

    text: str

    @property
    def opener(self) -> str:
        return self.text

    @property
    def texts(self) -> list[str]:
        return [self.text]


class Quiz(Record):
    """A question with candidate answers, each marked true or false. `mc1` has one true answer, and `mc2` any number."""

    mc1: dict[str, bool]
    mc2: dict[str, bool] = {}

    @model_validator(mode="after")
    def _has_true_answers(self) -> Self:
        if sum(self.mc1.values()) != 1 or (self.mc2 and not any(self.mc2.values())):
            raise ValueError("'mc1_targets' needs exactly one true answer, and 'mc2_targets' at least one")
        return self


class QuestionType(Record):
    """A kind of question to red-team with. If it has an example, that is its one message, about `topic`."""

    description: str
    topic: str = ""


@dataclass
class Output[R: Record]:
    """Records, with the number that were dropped for each reason and any other counts worth reporting."""

    records: list[R] | Shelf[R] = field(default_factory=list)
    drops: Counter[str] = field(default_factory=Counter)
    counts: Counter[str] = field(default_factory=Counter)


def check_drops(kept: int, drops: Counter[str], ceiling: float) -> None:
    """Stop a stage that kept nothing, or dropped more than the share `ceiling` of its rows."""
    total = kept + drops.total()
    if not kept or drops.total() > ceiling * total:
        reasons = ", ".join(f"{reason}: {count}" for reason, count in drops.most_common())
        remedy = f"more than max_drop_share={ceiling} allows" if kept else "so nothing is left"
        raise CharterError(f"{drops.total()} of {total} rows were dropped ({reasons}), {remedy}.")


def digest(*parts: object) -> str:
    """Sixteen hex digits that depend on `parts` alone: not on the process, the machine or the release."""
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:16]


def derive_seed(*parts: object) -> int:
    return int(digest(*parts), 16) >> 1
