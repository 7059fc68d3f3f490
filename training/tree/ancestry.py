"""The one rule of attention in a prefix tree: a token sees itself and its ancestors, within any sliding window.

With the tree's paths in sorted order, those through a node are consecutive. So two comparisons say whether a node is on
a token's path, and no matrix of all pairs is needed.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from charter.training.tree.prefix_tree import Branch

_NO_WINDOW = 2**30


class Queries(NamedTuple):
    """Tokens, each with the number of a path that it is on, and the depths that it sees."""

    path: Tensor
    oldest: Tensor
    newest: Tensor

    @classmethod
    def at(cls, path: Tensor, depth: Tensor, window: int | None) -> "Queries":
        return cls(path, depth - (window or _NO_WINDOW) + 1, depth)

    def padded(self, size: int) -> "Queries":
        """With the last token repeated, to fill a block of `size`."""
        return Queries(*(torch.cat([own, own[-1:].expand(-len(own) % size)]) for own in self))

    def bounds(self, size: int) -> tuple["Queries", "Queries"]:
        """The least and the greatest values in each block of `size` tokens, as [blocks, 1]."""
        blocks = [own.view(-1, size) for own in self.padded(size)]
        return Queries(*(own.amin(1, True) for own in blocks)), Queries(*(own.amax(1, True) for own in blocks))


class Keys(NamedTuple):
    """Nodes, each with the first and last path through it."""

    first: Tensor
    last: Tensor
    depth: Tensor

    def seen(self, least: Queries, greatest: Queries) -> Tensor:
        """Whether a query between these bounds may see each key. With the bounds swapped, whether every one does."""
        on_path = (self.first <= greatest.path) & (least.path <= self.last)
        return on_path & (least.oldest <= self.depth) & (self.depth <= greatest.newest)


class Ancestry:
    """The queries are the nodes that `branches` added, and the keys are all the `nodes` on their paths."""

    def __init__(self, branches: Sequence[Branch]) -> None:
        branches = [branch for branch in branches if branch.start < len(branch.path)]
        order = sorted(range(len(branches)), key=lambda index: branches[index].path)
        first, last, depth = np.full((3, max(branch.path[-1] for branch in branches) + 1), -1, np.int32)
        for number, index in enumerate(order):
            path = np.array(branches[index].path)
            unmet = first[path] < 0
            first[path[unmet]], depth[path[unmet]], last[path] = number, np.flatnonzero(unmet), number
        self.nodes = torch.from_numpy(np.flatnonzero(first >= 0))
        self.keys = Keys(*(torch.from_numpy(own)[self.nodes] for own in (first, last, depth)))
        lengths = [len(branch.path) - branch.start for branch in branches]
        self._paths = torch.from_numpy(np.argsort(order).astype(np.int32).repeat(lengths))
        self.positions = torch.from_numpy(np.concatenate([np.arange(own.start, len(own.path)) for own in branches]))

    def queries(self, window: int | None) -> Queries:
        return Queries.at(self._paths, self.positions.int(), window)


def seen_in_sequence(positions: Tensor, depths: Tensor, window: int | None) -> Tensor:
    """The rule on a single path: whether tokens at `positions` [..., 1] see those at `depths` [keys]."""
    path = depths.new_zeros(())
    queries = Queries.at(path, positions, window)
    return Keys(path, path, depths).seen(queries, queries)
