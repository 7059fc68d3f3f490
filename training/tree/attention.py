"""Attention over a prefix tree, inside a stock transformers model.

One rule: a token sees itself and its ancestors, within the layer's sliding window if it has one. Queries are cut
into tiles, and each tile is given only the keys that some query in it sees, so unrelated sequences cost nothing.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from transformers import AttentionInterface

from charter.training.tree.prefix_tree import Branch

IMPLEMENTATION = "charter"
_TILE = {"cpu": 128, "cuda": 1024}
_MAX_PIECES = 4


class Attend(Protocol):
    def __call__(
        self, layer: int, query: Tensor, key: Tensor, value: Tensor, scale: float, window: int | None
    ) -> Tensor:
        """query [kv heads, group, tokens, dim], key and value [kv heads, tokens, dim] -> the shape of query."""


def _attention(
    module: nn.Module, query: Tensor, key: Tensor, value: Tensor, mask: None, *, attend: Attend, **kwargs: Any
) -> tuple[Tensor, None]:
    grouped = query[0].unflatten(0, (key.shape[1], -1))
    layer: Any = module.layer_idx
    scale = kwargs.get("scaling") or query.shape[-1] ** -0.5
    output = attend(layer, grouped, key[0], value[0], scale, kwargs.get("sliding_window"))
    return output.flatten(0, 1).transpose(0, 1)[None], None


AttentionInterface.register(IMPLEMENTATION, _attention)


def hidden_states(body: nn.Module, tokens: Tensor, positions: Tensor, attend: Attend) -> Tensor:
    """The one forward pass: tokens and positions [tokens] -> final hidden states [tokens, width]."""
    return body(input_ids=tokens[None], position_ids=positions[None], use_cache=False, attend=attend)[0][0]


def attention_bias(distance: Tensor, window: int | None, dtype: torch.dtype) -> Tensor:
    """0 where a key is seen and -inf elsewhere, from how far each key is behind its query (negative: unrelated)."""
    hidden = distance < 0 if window is None else (distance < 0) | (distance >= window)
    return torch.zeros_like(distance, dtype=dtype).masked_fill_(hidden, -torch.inf)


@dataclass(frozen=True)
class _Tile:
    keys: np.ndarray
    distance: np.ndarray  # [queries, keys]


class TreeAttention:
    """Attention for the nodes that `branches` added. It is called with the keys and values of the whole tree."""

    def __init__(self, branches: Sequence[Branch], device: torch.device) -> None:
        tiles = [_tile(pieces) for pieces in _group(branches, _TILE[device.type])]
        positions = np.concatenate([np.arange(branch.start, len(branch.path)) for branch in branches])
        self.positions = torch.from_numpy(positions).to(device)
        self._keys = torch.from_numpy(np.concatenate([tile.keys for tile in tiles])).to(device)
        self._distances = [torch.from_numpy(tile.distance).to(device) for tile in tiles]
        self._biases: dict[int | None, list[Tensor]] = {}

    def __call__(
        self, layer: int, query: Tensor, key: Tensor, value: Tensor, scale: float, window: int | None
    ) -> Tensor:
        if window not in self._biases:
            self._biases[window] = [attention_bias(distance, window, query.dtype) for distance in self._distances]
        biases = self._biases[window]
        # One gather for all tiles keeps the backward pass linear in the size of the tree.
        keys, values = (
            states.index_select(1, self._keys)[:, None].split([bias.shape[1] for bias in biases], dim=2)
            for states in (key, value)
        )
        queries = query.split([bias.shape[0] for bias in biases], dim=2)
        group = (-1, query.shape[1], -1, -1)
        outputs = [
            functional.scaled_dot_product_attention(q, k.expand(group), v.expand(group), bias, scale=scale)
            for q, k, v, bias in zip(queries, keys, values, biases, strict=True)
        ]
        return torch.cat(outputs, dim=2)


def _group(branches: Sequence[Branch], size: int) -> Iterator[list[Branch]]:
    """Cut long branches into pieces and gather short ones, so that a tile has about `size` queries."""
    pieces: list[Branch] = []
    queries = 0
    for branch in branches:
        # Each piece copies the keys before it, so a cap on their number keeps memory linear in length.
        step = max(size, -(-len(branch.path) // _MAX_PIECES))
        for start in range(branch.start, len(branch.path), step):
            piece = Branch(branch.path[: start + step], start)
            if pieces and queries + len(piece.path) - start > size:
                yield pieces
                pieces, queries = [], 0
            pieces.append(piece)
            queries += len(piece.path) - start
    yield pieces


def _tile(pieces: list[Branch]) -> _Tile:
    keys = np.unique(np.concatenate([piece.path for piece in pieces]))
    blocks = []
    for piece in pieces:
        positions = np.arange(len(piece.path), dtype=np.int32)
        block = np.full((len(piece.path) - piece.start, len(keys)), -1, dtype=np.int32)
        block[:, np.searchsorted(keys, piece.path)] = positions[piece.start :, None] - positions
        blocks.append(block)
    return _Tile(keys, np.concatenate(blocks))
