"""What a data stage needs from a language model."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, Protocol

from charter.data_prep.records import Message
from charter.data_prep.settings import Sampling


@dataclass(frozen=True)
class Request:
    """A dialogue to answer. The answer starts with `opening`."""

    messages: list[Message]
    seed: int
    opening: str = ""


@dataclass(frozen=True)
class Sample:
    """An answer, with its opening, and the exact tokens and log-probabilities that were drawn."""

    text: str
    finish: Literal[
        "stop", "cut_off", "too_long", "template_refused", "filtered", "rejected", "timed_out", "server_error"
    ]
    prompt_ids: list[int] = field(default_factory=list)
    token_ids: list[int] = field(default_factory=list)
    logprobs: list[float] = field(default_factory=list)
    version: int = 0

    @property
    def flaw(self) -> str | None:
        """Why this is not a whole answer, if it is not."""
        if self.finish != "stop":
            return self.finish
        return None if self.text else "empty"


@dataclass(frozen=True)
class Question:
    """Ways in which an answer that starts with `opening` might go on."""

    messages: list[Message]
    options: Sequence[str]
    opening: str = ""
    discount: float = 1
    """Each token of an option counts this many times as much as the one before."""


class Sampler(Protocol):
    def sample(self, requests: Sequence[Request], sampling: Sampling) -> list[Sample]:
        """One sample for each request, in order. A sample depends on its own request alone."""


class Generator(Sampler, Protocol):
    def score(self, questions: Sequence[Question]) -> list[list[float] | None]:
        """The log-probability of each option, or None for a question that the model cannot read."""


Generators = Mapping[str, Generator]
"""Generators by the name that a stage's settings give their model."""
