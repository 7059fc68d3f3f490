"""A trie of token sequences, and the spans that training and scoring read from it."""

from array import array
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from charter.data_prep.chat import shared_length

_ROOT = -1


@dataclass(frozen=True, slots=True)
class Span:
    """Tokens to run through a model, of which the last `reads` are read. `targets` has the token after each."""

    tokens: Sequence[int]
    targets: Sequence[int] = ()

    @classmethod
    def answer(cls, prompt: Sequence[int], answer: Sequence[int]) -> Self:
        """Read wherever an answer token is chosen. The last one is only predicted, so it is not an input."""
        return cls(array("i", [*prompt, *answer[:-1]]), array("i", answer))

    @classmethod
    def whole(cls, tokens: Sequence[int]) -> Self:
        """Read once, at the last token."""
        return cls(array("i", tokens))

    @property
    def reads(self) -> int:
        return len(self.targets) or 1


@dataclass(frozen=True)
class Branch:
    """The nodes that one sequence added: those of `path` from `start` on. Their numbers are consecutive."""

    path: list[int]
    start: int


class PrefixTree:
    """Each distinct prefix is one node. Nodes are numbered as they are added, so parents come before children."""

    def __init__(self) -> None:
        self.tokens: list[int] = []
        self._runs: dict[tuple[int, int], list[int]] = {}
        """The nodes that each branch added, by the node that it grew from and its first token."""

    def __len__(self) -> int:
        return len(self.tokens)

    def match(self, sequence: Sequence[int]) -> list[int]:
        """The nodes of the longest prefix of `sequence` that is in the tree."""
        path: list[int] = []
        while len(path) < len(sequence) and (run := self._runs.get(_fork(path, sequence))):
            ahead = sequence[len(path) : len(path) + len(run)]
            held = self.tokens[run[0] : run[0] + len(ahead)]
            path += run[: len(held) if held == ahead else shared_length(held, ahead)]
        return path

    def add(self, sequence: Sequence[int]) -> Branch:
        path = self.match(sequence)
        run = list(range(len(self), len(self) + len(sequence) - len(path)))
        if run:
            self._runs[_fork(path, sequence)] = run
            self.tokens += sequence[len(path) :]
        return Branch(path + run, len(path))


def _fork(path: list[int], sequence: Sequence[int]) -> tuple[int, int]:
    return path[-1] if path else _ROOT, sequence[len(path)]
