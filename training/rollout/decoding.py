"""The sequences that are being decoded together, one token each at a time."""

from functools import partial

import torch
from torch import Tensor
from transformers import PreTrainedModel

from charter.training.rollout.replay import Replay
from charter.training.rollout.rows import DenseRows, PagedRows
from charter.training.tree.ancestry import seen_in_sequence
from charter.training.tree.attention import hidden_states


def _records(device: torch.device) -> bool:
    return device.type == "cuda"


def rows_on(device: torch.device) -> type[DenseRows | PagedRows]:
    return DenseRows if _records(device) else PagedRows


class DecodeBatch:
    """All sequences start with one trunk, whose keys and values are stored once and read once a step.

    What follows the trunk is kept in a row for each sequence. Rows 0 to len(self) - 1 are in use.
    """

    def __init__(self, model: PreTrainedModel, trunk: Tensor, rows: int, length: int, memory: Tensor) -> None:
        """trunk [layers, 2, kv heads, tokens, dim]. The rows' keys and values go in `memory`."""
        self._model, self._trunk = model, trunk
        self._replay = Replay(trunk.device) if _records(trunk.device) else None
        layers, _, heads, _, size = trunk.shape
        self._rows = rows_on(trunk.device)(memory, (layers, heads, size), rows, length)
        self._hidden = trunk.new_empty(rows, length, model.config.hidden_size)
        self._lengths: list[int] = []

    def __len__(self) -> int:
        return len(self._lengths)

    def add(self, states: Tensor, hidden: Tensor) -> None:
        """Start a row. states [layers, 2, kv heads, tokens, dim], hidden [tokens, width]."""
        self._rows.put(len(self), states)
        self._hidden[len(self), : len(hidden)] = hidden
        self._lengths.append(len(hidden))

    def row(self, row: int) -> tuple[Tensor, Tensor]:
        """A row's states and hidden states, in the shapes that `add` takes."""
        return self._rows.get(row, self._lengths[row]), self._hidden[row, : self._lengths[row]]

    def remove(self, row: int) -> None:
        """Free a row by moving the last one into its place."""
        length = self._lengths.pop()
        if row != len(self):
            self._rows.move(len(self), row, length)
            self._hidden[row, :length] = self._hidden[len(self), :length]
            self._lengths[row] = length

    def last_hidden(self) -> Tensor:
        """[rows, width]: the states from which each row's next token is drawn."""
        return self._hidden[list(range(len(self))), [length - 1 for length in self._lengths]]

    def advance(self, tokens: list[int]) -> None:
        """Append one token to every row."""
        rows, width = self._rows.step_shape(len(self), max(self._lengths) + 1)
        spare = [0] * (rows - len(self))  # Free rows make up the shape. What they write is never read.
        inputs = torch.tensor([tokens + spare, self._lengths + spare])
        if self._replay:
            self._replay.run((rows, width), partial(self._step, width=width), inputs)
        else:
            self._step(inputs, width)
        self._lengths = [length + 1 for length in self._lengths]

    def _step(self, inputs: Tensor, width: int) -> None:
        """inputs [2, rows]: each row's token, and the slot that it goes in."""
        (tokens, slots), (_, _, heads, shared, _) = inputs, self._trunk.shape
        self._rows.begin(slots, width, self._model.config.num_attention_heads // heads)
        positions = slots + shared
        biases: dict[int | None, Tensor] = {}

        def attend(layer: int, query: Tensor, key: Tensor, value: Tensor, scale: float, window: int | None) -> Tensor:
            if window not in biases:
                # With no window, every row sees the whole trunk.
                depths = torch.arange(0 if window else shared, shared + width, device=slots.device)
                biases[window] = seen_in_sequence(positions[:, None, None], depths, window).to(query.dtype).log()
            self._rows.write(layer, key.transpose(0, 1), value.transpose(0, 1))
            return self._attend(layer, query.permute(2, 0, 1, 3) * scale, biases[window]).permute(1, 2, 0, 3)

        hidden = hidden_states(self._model.base_model, tokens, positions, attend)
        self._hidden[torch.arange(len(slots), device=slots.device), slots] = hidden

    def _attend(self, layer: int, query: Tensor, bias: Tensor) -> Tensor:
        """One softmax over the trunk and each row's own tokens.

        query [rows, kv heads, group, dim], bias [rows, 1, the last tokens].
        """
        (keys, values), (rows, heads, group, size) = self._trunk[layer], query.shape
        shared = keys.shape[1]
        on_trunk = torch.bmm(query.transpose(0, 1).reshape(heads, -1, size), keys.mT).view(heads, rows, group, shared)
        scores = torch.cat([on_trunk, self._rows.scores(layer, query).transpose(0, 1)], dim=-1)
        scores[..., -bias.shape[2] :].add_(bias)
        weights = scores.softmax(-1)  # It adds up in float32 by itself.
        from_trunk = torch.bmm(weights[..., :shared].flatten(1, 2), values).view(heads, rows, group, size)
        return self._rows.mix(layer, weights[..., shared:].transpose(0, 1)).add_(from_trunk.transpose(0, 1))
