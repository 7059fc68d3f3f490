"""A trie of token sequences, and the spans that training and scoring read from it."""

from array import array
from collections.abc import Sequence
from dataclasses import dataclass

_ROOT = -1


@dataclass(frozen=True, slots=True)
class Span:
    """Tokens to run through a model, of which the last `reads` are read. `targets` has the token after each."""

    tokens: Sequence[int]
    targets: Sequence[int] = ()

    @classmethod
    def answer(cls, prompt: Sequence[int], answer: Sequence[int]) -> "Span":
        """Read wherever an answer token is chosen. The last one is only predicted, so it is not an input."""
        return cls(array("i", [*prompt, *answer[:-1]]), array("i", answer))

    @classmethod
    def whole(cls, tokens: Sequence[int]) -> "Span":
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
        self._children: dict[tuple[int, int], int] = {}

    def __len__(self) -> int:
        return len(self.tokens)

    def match(self, sequence: Sequence[int]) -> list[int]:
        """The nodes of the longest prefix of `sequence` that is in the tree."""
        path: list[int] = []
        node = _ROOT
        for token in sequence:
            node = self._children.get((node, token), _ROOT)
            if node == _ROOT:
                break
            path.append(node)
        return path

    def add(self, sequence: Sequence[int]) -> Branch:
        path = self.match(sequence)
        start = len(path)
        for token in sequence[start:]:
            self._children[path[-1] if path else _ROOT, token] = len(self.tokens)
            path.append(len(self.tokens))
            self.tokens.append(token)
        return Branch(path, start)
