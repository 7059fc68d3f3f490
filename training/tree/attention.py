"""Attention over a prefix tree, inside a stock transformers model."""

from collections.abc import Sequence
from typing import Any, Protocol

import torch
from torch import Tensor, nn
from transformers import AttentionInterface

from charter.training.tree import flex
from charter.training.tree.ancestry import Ancestry
from charter.training.tree.prefix_tree import Branch
from charter.training.tree.tiles import Tiles

IMPLEMENTATION = "charter"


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


class TreeAttention:
    """Attention for the nodes that `branches` added. It is called with the keys and values of the whole tree."""

    def __init__(self, branches: Sequence[Branch], device: torch.device) -> None:
        self._ancestry = Ancestry(branches)
        self.positions = self._ancestry.positions.to(device)
        self._by_window: dict[int | None, flex.Blocks | Tiles] = {}

    def __call__(
        self, layer: int, query: Tensor, key: Tensor, value: Tensor, scale: float, window: int | None
    ) -> Tensor:
        if window not in self._by_window:
            kernel = flex.Blocks if query.is_cuda and flex.serves(query.shape[-1]) else Tiles
            self._by_window[window] = kernel(self._ancestry, window, query.device)
        return self._by_window[window](query, key, value, scale)
