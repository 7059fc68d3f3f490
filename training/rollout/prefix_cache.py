"""Keys, values and final hidden states of every prefix that the engine has computed, as one growing tree."""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor
from transformers import PreTrainedModel

from charter.data_prep.chat import shared_length
from charter.training import hardware
from charter.training.models.shape import shape_of
from charter.training.tree.attention import TreeAttention, hidden_states
from charter.training.tree.prefix_tree import Branch, PrefixTree


class PrefixCache:
    """When it is full it starts again from its `stem`, so a long prompt that every sequence shares is computed once.

    That is always safe, because a running sequence holds its own copy of all that follows the stem.
    """

    _tree: PrefixTree
    states: Tensor  # [layers, 2, kv heads, nodes, dim]
    hidden: Tensor  # [nodes, width]
    for_rows: Tensor
    """As much memory again, which each batch of running sequences reuses."""

    def __init__(self, model: PreTrainedModel, memory_bytes: int) -> None:
        self._model, self._shape = model, shape_of(model.config.to_dict())
        numbers = 2 * self._shape.layers * self._shape.kv_width + self._shape.width
        self._allocate(memory_bytes // (numbers * model.dtype.itemsize))

    def prefill(self, sequences: Sequence[Sequence[int]]) -> Iterator[list[tuple[int, list[int]]]]:
        """Compute whatever is not cached. Yields waves of (index, nodes), which are valid until the next wave."""
        wave: list[Branch] = []
        done, computed = 0, len(self._tree)
        for sequence in sequences:
            size = len(self._tree) + len(sequence) - len(self._tree.match(sequence))
            if wave and (size > len(self.hidden) or size - computed > hardware.pass_tokens()):
                yield self._compute(wave, computed, done)
                wave, done, computed = [], done + len(wave), len(self._tree)
            if len(sequence) > len(self.hidden):
                self._allocate(len(sequence))
                computed = 0
            elif size > len(self.hidden):
                stem, self._tree = sequence[: self.stem(sequence)], PrefixTree()
                computed = len(self._tree.add(stem).path)
            wave.append(self._tree.add(sequence))
        if wave:
            yield self._compute(wave, computed, done)

    def clear(self) -> None:
        self._tree = PrefixTree()

    def stem(self, sequence: Sequence[int]) -> int:
        """How many of the sequence's first tokens are also the cache's first nodes."""
        return shared_length(self._tree.match(sequence), range(len(sequence)))

    def keep(self, sequence: Sequence[int], states: Tensor, hidden: Tensor) -> None:
        """Remember the end of `sequence`, computed elsewhere, if the rest is cached and there is room.

        states [layers, 2, kv heads, tokens, dim], hidden [tokens, width].
        """
        new, start = len(sequence) - len(self._tree.match(sequence)), len(self._tree)
        if 0 < new <= len(hidden) and start + new <= len(self.hidden):
            self._tree.add(sequence)
            self.states[:, :, :, start : start + new] = states[:, :, :, -new:]
            self.hidden[start : start + new] = hidden[-new:]

    def _allocate(self, capacity: int) -> None:
        layers, heads, size = self._shape.state_shape
        like = self._model.get_input_embeddings().weight
        self.states = like.new_empty(layers, 2, heads, capacity, size)
        self.for_rows = torch.empty_like(self.states)
        self.hidden = like.new_empty(capacity, self._shape.width)
        self.clear()

    def _compute(self, wave: list[Branch], start: int, first_index: int) -> list[tuple[int, list[int]]]:
        new = slice(start, len(self._tree))
        if new.stop > start:
            attention = TreeAttention(wave, self.hidden.device)

            def attend(
                layer: int, query: Tensor, key: Tensor, value: Tensor, scale: float, window: int | None
            ) -> Tensor:
                keys, values = self.states[layer]
                keys[:, new], values[:, new] = key, value
                return attention(layer, query, keys, values, scale, window)

            tokens = torch.tensor(self._tree.tokens[new], device=self.hidden.device)
            self.hidden[new] = hidden_states(self._model.base_model, tokens, attention.positions, attend)
        return [(index, branch.path) for index, branch in enumerate(wave, first_index)]
