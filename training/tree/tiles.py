"""Tree attention from plain matrix products. Each tile of queries is given only the keys that some query in it sees."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from charter.training.tree.ancestry import Ancestry, Keys, Queries

_QUERIES = {"cpu": 128, "cuda": 1024}
_KEY_MULTIPLE = 32
"""oneDNN writes a kernel for each shape that it meets."""


@dataclass(frozen=True)
class _Tile:
    queries: slice
    nodes: Tensor
    bias: Tensor
    """[queries, the last nodes]: 0 where one is seen, and -inf elsewhere. Every query sees the nodes before those."""


class Tiles:
    def __init__(self, ancestry: Ancestry, window: int | None, device: torch.device) -> None:
        queries, size = ancestry.queries(window), _QUERIES[device.type]
        self._tiles: list[_Tile] = []
        for index, near in enumerate(ancestry.keys.seen(*queries.bounds(size))):
            rows = slice(index * size, (index + 1) * size)
            own = Queries(*(values[rows, None] for values in queries))
            seen = Keys(*(values[near] for values in ancestry.keys)).seen(own, own)
            common, partly = seen.all(0), seen.any(0) & ~seen.all(0)
            nodes = torch.cat([ancestry.nodes[near][common], ancestry.nodes[near][partly]])
            spare = -len(nodes) % _KEY_MULTIPLE
            bias = functional.pad(seen[:, partly], (0, spare)).float().log()
            self._tiles.append(_Tile(rows, torch.cat([nodes, nodes[:1].expand(spare)]).to(device), bias.to(device)))

    def __call__(self, query: Tensor, key: Tensor, value: Tensor, scale: float) -> Tensor:
        return _Attention.apply(query, key, value, self._tiles, scale)


class _Attention(torch.autograd.Function):
    """It rounds where flash attention does, and likewise keeps no weights for the backward pass.

    On a CPU without AMX, torch's flash attention multiplies bfloat16 at a sixth of the rate of a plain product.
    """

    @staticmethod
    def forward(ctx: Any, query: Tensor, key: Tensor, value: Tensor, tiles: list[_Tile], scale: float) -> Tensor:
        ctx.save_for_backward(query, key, value)
        ctx.tiles, ctx.scale = tiles, scale
        output = _tokens_first(query)
        with _widened(query):
            for tile in tiles:
                own, values = query[:, :, tile.queries], value.index_select(1, tile.nodes)
                if query.dtype == torch.float32:
                    keys, bias = key.index_select(1, tile.nodes), tile.bias
                    bias = functional.pad(bias, (len(tile.nodes) - bias.shape[1], 0))
                    output[:, :, tile.queries] = functional.scaled_dot_product_attention(
                        own, keys[:, None], values[:, None], bias, scale=scale, enable_gqa=True
                    )
                else:
                    weights = _weights(own.flatten(1, 2), key.index_select(1, tile.nodes), tile.bias, scale)
                    output[:, :, tile.queries] = torch.bmm(weights.to(values.dtype), values).view(own.shape)
        return output

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        query, key, value = ctx.saved_tensors
        to_query = _tokens_first(query)
        to_states = key.new_zeros(key.shape[1], 2, len(key), key.shape[2], dtype=torch.float32)
        with _widened(query):
            for tile in ctx.tiles:
                own, given = (states[:, :, tile.queries].flatten(1, 2) for states in (query, gradient))
                keys, values = (states.index_select(1, tile.nodes) for states in (key, value))
                weights = _weights(own, keys, tile.bias, ctx.scale)
                to_weights = _product(given, values, ctx.scale)
                to_scores = torch._softmax_backward_data(to_weights, weights, -1, torch.float32).to(own.dtype)
                to_query[:, :, tile.queries] = torch.bmm(to_scores, keys).unflatten(1, (query.shape[1], -1))
                parts = torch.bmm(to_scores.mT, own), torch.bmm(weights.to(own.dtype).mT, given)
                to_states.index_add_(0, tile.nodes, torch.stack([part.transpose(0, 1) for part in parts], 1).float())
        return to_query, *to_states.to(key.dtype).permute(1, 2, 0, 3), None, None


def _weights(query: Tensor, key: Tensor, bias: Tensor, scale: float) -> Tensor:
    """query [kv heads, group * queries, dim], key [kv heads, keys, dim] -> float32 weights on the keys."""
    scores = _product(query, key, scale)
    scores.unflatten(1, (-1, len(bias)))[..., key.shape[1] - bias.shape[1] :].add_(bias)
    return scores.softmax(-1)


def _product(rows: Tensor, columns: Tensor, scale: float) -> Tensor:
    """scale * rows @ columns.mT, in float32."""
    result = rows.new_empty(len(rows), rows.shape[1], columns.shape[1], dtype=torch.float32)
    return result.baddbmm_(rows.float(), columns.float().mT, beta=0, alpha=scale)


def _tokens_first(query: Tensor) -> Tensor:
    """An empty tensor of its shape, laid out as the model's projections are."""
    heads, group, tokens, size = query.shape
    return query.new_empty(tokens, heads, group, size).permute(1, 2, 0, 3)


@contextmanager
def _widened(like: Tensor) -> Iterator[None]:
    """Say that float32 products are of bfloat16 numbers, which sends them to oneDNN with no loss."""
    products: Any = torch.backends.mkldnn.matmul  # type: ignore[attr-defined]
    before = products.fp32_precision
    if like.dtype == torch.bfloat16 and like.is_cpu:
        products.fp32_precision = "bf16"
    try:
        yield
    finally:
        products.fp32_precision = before
