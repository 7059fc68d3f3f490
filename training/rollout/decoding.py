"""The sequences that are being decoded together, one token each at a time."""

import torch
from torch import Tensor
from torch.nn import functional
from transformers import PreTrainedModel

from charter.training.tree.attention import attention_bias, hidden_states

_LEAST_GROWTH = 16


class DecodeBatch:
    """All sequences start with one trunk, whose keys and values are stored once and read once a step.

    What follows the trunk is kept in a row for each sequence. Rows 0 to len(self) - 1 are in use.
    """

    def __init__(self, model: PreTrainedModel, trunk: Tensor, rows: int, length: int) -> None:
        """trunk [layers, 2, kv heads, tokens, dim]."""
        _, _, heads, self.trunk_length, size = trunk.shape
        self._model, self._trunk, self.capacity = model, trunk, rows
        # Zeros, because unused slots are multiplied by a weight of 0, which would not cancel a NaN.
        self._states = [trunk.new_zeros(2, rows, heads, 0, size) for _ in trunk]
        self._hidden = trunk.new_empty(rows, length, model.config.hidden_size)
        self._lengths: list[int] = []

    def __len__(self) -> int:
        return len(self._lengths)

    def add(self, states: Tensor, hidden: Tensor) -> None:
        """Start a row. states [layers, 2, kv heads, tokens, dim], hidden [tokens, width]."""
        self._make_room(len(hidden))
        self._put(len(self), states, hidden)
        self._lengths.append(len(hidden))

    def row(self, row: int) -> tuple[Tensor, Tensor]:
        """A row's states and hidden states, in the shapes that `add` takes."""
        length = self._lengths[row]
        return torch.stack([layer[:, row, :, :length] for layer in self._states]), self._hidden[row, :length]

    def remove(self, row: int) -> None:
        """Free a row by moving the last one into its place."""
        if row != len(self) - 1:
            self._put(row, *self.row(len(self) - 1))
            self._lengths[row] = self._lengths[-1]
        self._lengths.pop()

    def last_hidden(self) -> Tensor:
        """[rows, width]: the states from which each row's next token is drawn."""
        return self._hidden[list(range(len(self))), [length - 1 for length in self._lengths]]

    def advance(self, tokens: list[int]) -> None:
        """Append one token to every row."""
        self._make_room(max(self._lengths) + 1, shrink=True)
        device, count, longest = self._trunk.device, len(self), self._states[0].shape[3]
        rows, slots = torch.arange(count, device=device), torch.tensor(self._lengths, device=device)
        positions = slots + self.trunk_length
        distance = positions[:, None] - torch.arange(self.trunk_length + longest, device=device)
        biases: dict[int | None, Tensor] = {}

        def attend(layer: int, query: Tensor, key: Tensor, value: Tensor, scale: float, window: int | None) -> Tensor:
            if window not in biases:
                biases[window] = attention_bias(distance, window, query.dtype)[:, None, None]
            keys, values = self._states[layer][:, :count]
            keys[rows, :, slots], values[rows, :, slots] = key.transpose(0, 1), value.transpose(0, 1)
            return _attend(query * scale, self._trunk[layer], keys, values, biases[window])

        self._hidden[rows, slots] = hidden_states(
            self._model.base_model, torch.tensor(tokens, device=device), positions, attend
        )
        self._lengths = [length + 1 for length in self._lengths]

    def _make_room(self, length: int, shrink: bool = False) -> None:
        """Rows are read whole, since a slice of each would be copied at every layer. So they grow only as needed."""
        now, wanted = self._states[0].shape[3], min(length + max(_LEAST_GROWTH, length // 8), self._hidden.shape[1])
        if length > now or (shrink and 2 * wanted < now):
            for layer, states in enumerate(self._states):  # One at a time, so that memory never holds both sizes.
                self._states[layer] = functional.pad(states, (0, 0, 0, wanted - now))

    def _put(self, row: int, states: Tensor, hidden: Tensor) -> None:
        for layer, own in zip(self._states, states, strict=True):
            layer[:, row, :, : len(hidden)] = own
        self._hidden[row, : len(hidden)] = hidden


def _attend(query: Tensor, trunk: Tensor, keys: Tensor, values: Tensor, bias: Tensor) -> Tensor:
    """One softmax over the trunk and each row's own tokens.

    query [kv heads, group, rows, dim], trunk [2, kv heads, tokens, dim], keys and values [rows, kv heads, tokens, dim],
    bias [rows, 1, 1, trunk and own tokens].
    """
    on_trunk = torch.einsum("hgrd,htd->rhgt", query, trunk[0])
    on_own = query.permute(2, 0, 1, 3) @ keys.mT
    weights = (torch.cat([on_trunk, on_own], dim=-1) + bias).softmax(-1)  # It adds up in float32 by itself.
    on_trunk, on_own = weights.split([trunk.shape[2], keys.shape[2]], dim=-1)
    return torch.einsum("rhgt,htd->hgrd", on_trunk, trunk[1]) + (on_own @ values).permute(1, 2, 0, 3)
