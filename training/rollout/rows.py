"""Each running sequence's own keys and values, and the two products that attention takes with them."""

from abc import ABC, abstractmethod

import torch
from torch import Tensor
from torch.nn import functional

_PAGE = 32


def whole_pages(length: int) -> int:
    return length + -length % _PAGE


class Rows(ABC):
    """Keys are stored transposed, a page of tokens at a time.

    Unused slots are multiplied by a weight of 0, which would not cancel a NaN, so any that are read hold numbers.
    """

    trunk_multiple = 1
    """The trunk that the rows share must be a multiple of so many tokens. Each row holds what is left over."""

    def __init__(self, memory: Tensor, shape: tuple[int, int, int], rows: int, length: int, page: int) -> None:
        """`memory` is taken over, and grows if it must. `shape` is (layers, kv heads, dim)."""
        (layers, heads, size), self._page = shape, page
        keys, self._values = memory.resize_(2, layers, rows, heads, whole_pages(length), size)
        self._keys = keys.view(layers, rows, heads, -1, size, page)

    def put(self, row: int, states: Tensor) -> None:
        """states [layers, 2, kv heads, tokens, dim]."""
        keys, values = functional.pad(states, (0, 0, 0, -states.shape[3] % self._page)).unbind(1)
        self._keys[:, row, :, : keys.shape[2] // self._page] = keys.unflatten(2, (-1, self._page)).mT
        self._values[:, row, :, : values.shape[2]] = values

    def get(self, row: int, length: int) -> Tensor:
        keys = self._keys[:, row, :, : -(-length // self._page)].mT.flatten(2, 3)
        return torch.stack([keys[:, :, :length], self._values[:, row, :, :length]], dim=1)

    def move(self, source: int, target: int, length: int) -> None:
        pages = -(-length // self._page)
        for states, used in ((self._keys, pages), (self._values, pages * self._page)):
            states[:, target, :, :used] = states[:, source, :, :used]

    def begin(self, slots: Tensor, width: int, group: int) -> None:
        """Start a step that writes the first rows at `slots`, with `group` queries for each head."""
        _, _, heads, length, _ = self._values.shape
        starts = torch.arange(len(slots) * heads, device=slots.device).view(-1, heads) * length
        self._width, self._lines = width, starts + slots[:, None]
        self._pages, self._places = self._lines // self._page, self._lines % self._page

    def write(self, layer: int, key: Tensor, value: Tensor) -> None:
        """key and value [rows, kv heads, dim]."""
        self._keys[layer].flatten(0, 2)[self._pages, :, self._places] = key
        self._values[layer].flatten(0, 2)[self._lines] = value

    @abstractmethod
    def step_shape(self, used: int, longest: int) -> tuple[int, int]:
        """How many rows a step takes, and how many slots of each."""

    @abstractmethod
    def scores(self, layer: int, query: Tensor) -> Tensor:
        """query [rows, kv heads, group, dim] -> [rows, kv heads, group, width]."""

    @abstractmethod
    def mix(self, layer: int, weights: Tensor) -> Tensor:
        """weights [rows, kv heads, group, width] -> [rows, kv heads, group, dim]."""


class DenseRows(Rows):
    """On a GPU: batched products on rows of one page, so that a step's shapes depend on no row's length."""

    trunk_multiple = 8  # A GPU's fast products need rows of a multiple of 8 numbers.

    def __init__(self, memory: Tensor, shape: tuple[int, int, int], rows: int, length: int) -> None:
        super().__init__(memory, shape, rows, length, whole_pages(length))
        memory.zero_()

    def step_shape(self, used: int, longest: int) -> tuple[int, int]:
        """There are few shapes, since each is a graph to record."""
        rows = self._keys.shape[1]
        while rows // 4 >= max(used, 16):
            rows //= 4
        return rows, min(max(256, 1 << (longest - 1).bit_length()), self._page)

    def scores(self, layer: int, query: Tensor) -> Tensor:
        return query @ self._keys[layer, : len(query), :, 0, :, : self._width]

    def mix(self, layer: int, weights: Tensor) -> Tensor:
        return weights @ self._values[layer, : len(weights), :, : self._width]


class PagedRows(Rows):
    """On a CPU: weighted sums of a table's lines, which read in place just the pages that a row has filled.

    A batched product there would copy every row, at the length of the longest, into a layout of its own.
    """

    def __init__(self, memory: Tensor, shape: tuple[int, int, int], rows: int, length: int) -> None:
        super().__init__(memory, shape, rows, length, _PAGE)

    def step_shape(self, used: int, longest: int) -> tuple[int, int]:
        """oneDNN writes kernels for each number of rows, and keeps a limited number of them."""
        return min(used + -used % 4, self._keys.shape[1]), whole_pages(longest)

    def begin(self, slots: Tensor, width: int, group: int) -> None:
        super().begin(slots, width, group)
        _, _, heads, pages, size, _ = self._keys.shape
        for row, slot in enumerate(slots.tolist()):  # Memory that no row reaches is never touched.
            if slot % _PAGE == 0:
                self._keys[:, row, :, slot // _PAGE].zero_()
                self._values[:, row, :, slot : slot + _PAGE].zero_()
        filled = (torch.arange(0, width, _PAGE) <= slots[:, None]).repeat_interleave(heads * group, dim=0)
        self._query_of, page = filled.nonzero(as_tuple=True)
        self._filled = self._query_of * filled.shape[1] + page
        stored = (self._query_of // group * pages + page)[:, None].int()
        self._key_bags = _bags(stored, size, filled.flatten().int())
        self._value_bags = _bags(stored, _PAGE, filled.sum(1))

    def scores(self, layer: int, query: Tensor) -> Tensor:
        weights = query.flatten(0, 2).index_select(0, self._query_of)
        return _sums(self._keys[layer], self._key_bags, weights).view(*query.shape[:3], -1)

    def mix(self, layer: int, weights: Tensor) -> Tensor:
        filled = weights.reshape(-1, _PAGE).index_select(0, self._filled)
        return _sums(self._values[layer], self._value_bags, filled).view(*weights.shape[:3], -1)


def _bags(pages: Tensor, lines: int, counts: Tensor) -> tuple[Tensor, Tensor]:
    """The table's lines for pages [n, 1] of so many `lines` each, and where each bag of `counts` pages starts."""
    starts = functional.pad(counts.cumsum(0), (1, 0)) * lines
    return (pages * lines + torch.arange(lines, dtype=torch.int32)).flatten(), starts.int()


def _sums(table: Tensor, bags: tuple[Tensor, Tensor], weights: Tensor) -> Tensor:
    lines, starts = bags
    return functional.embedding_bag(
        lines, table.flatten(0, -2), starts, mode="sum", per_sample_weights=weights.flatten(), include_last_offset=True
    )
