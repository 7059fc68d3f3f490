"""Exact log-probabilities of given tokens, from the two kinds that vLLM reports.

Those of chosen next tokens use the prefix cache, but cost a request for each position. Those of a prompt's own tokens
come in one request, but vLLM computes that whole prompt afresh. Short options take the first way, long ones the second.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from charter.training.tree.prefix_tree import Span

_SHORT_OPTION = 8
_MOST_TARGETS = 128
"""vLLM's limit on the next tokens that one request may name."""


@dataclass
class Query:
    """One request. A place is the index of a span, and of a target in it."""

    tokens: tuple[int, ...]
    next_places: list[tuple[int, int]] = field(default_factory=list)
    next_tokens: list[int] = field(default_factory=list)
    whole: int | None = None
    """The span whose earlier targets are the last of `tokens`, if it is read that way."""

    @property
    def asks(self) -> dict[str, Any]:
        return {
            "logprob_token_ids": sorted(set(self.next_tokens)),
            "prompt_logprobs": None if self.whole is None else 0,
        }


def plan_queries(spans: Sequence[Span]) -> list[Query]:
    """Options that start alike share their requests. Sorted, so that a prefix is used up before it is evicted."""
    queries = []
    shared: dict[tuple[int, ...], list[tuple[int, int]]] = defaultdict(list)
    for index, span in enumerate(spans):
        if span.reads > _SHORT_OPTION:
            queries.append(Query(tuple(span.tokens), [(index, span.reads - 1)], [span.targets[-1]], whole=index))
        else:
            for place in range(span.reads):
                shared[tuple(span.tokens[: len(span.tokens) - span.reads + place + 1])].append((index, place))
    for tokens, places in shared.items():
        for start in range(0, len(places), _MOST_TARGETS):
            some = places[start : start + _MOST_TARGETS]
            queries.append(Query(tokens, some, [spans[index].targets[place] for index, place in some]))
    return sorted(queries, key=lambda query: query.tokens)


def read_scores(spans: Sequence[Span], answers: Iterable[tuple[Query, Any]]) -> list[list[float]]:
    found: dict[tuple[int, int], float] = {}
    for query, output in answers:
        (following,) = output.outputs[0].logprobs
        for place, token in zip(query.next_places, query.next_tokens, strict=True):
            found[place] = following[token].logprob
        if query.whole is not None:
            earlier = spans[query.whole].targets[:-1]
            for position, logprobs in enumerate(output.prompt_logprobs[-len(earlier) :]):
                found[query.whole, position] = logprobs[earlier[position]].logprob
    return [[found[index, place] for place in range(span.reads)] for index, span in enumerate(spans)]
