"""A sequence that keeps its items on disk, so that a stage's rows need not fit in memory."""

import os
import pickle
import weakref
from array import array
from collections.abc import Iterable, Iterator, Sequence
from copy import copy
from tempfile import TemporaryFile
from typing import overload


class _Scratch:
    """A temporary file that has no name, and lasts as long as some shelf uses it."""

    def __init__(self) -> None:
        self.file = TemporaryFile(buffering=0)  # noqa: SIM115
        weakref.finalize(self, self.file.close)


class Shelf[T](Sequence[T]):
    """An item costs 12 bytes of memory. Reading one gives a new copy, and a slice gives a list."""

    def __init__(self, items: Iterable[T] = ()) -> None:
        self._scratch, self._starts, self._sizes = _Scratch(), array("q"), array("I")
        self.extend(items)

    def append(self, item: T) -> None:
        content, file = pickle.dumps(item), self._scratch.file
        self._starts.append(file.tell())
        self._sizes.append(len(content))
        while content:
            content = content[file.write(content) :]

    def extend(self, items: Iterable[T]) -> None:
        for item in items:
            self.append(item)

    def take(self, indexes: Sequence[int]) -> "Shelf[T]":
        """These items, in this order, with none of them read."""
        taken = copy(self)
        taken._starts = array("q", map(self._starts.__getitem__, indexes))
        taken._sizes = array("I", map(self._sizes.__getitem__, indexes))
        return taken

    def __len__(self) -> int:
        return len(self._starts)

    def __iter__(self) -> Iterator[T]:
        return map(self._read, self._sizes, self._starts)

    @overload
    def __getitem__(self, index: int) -> T: ...
    @overload
    def __getitem__(self, index: slice) -> list[T]: ...
    def __getitem__(self, index: int | slice) -> T | list[T]:
        if isinstance(index, slice):
            return list(map(self._read, self._sizes[index], self._starts[index]))
        return self._read(self._sizes[index], self._starts[index])

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sequence) and list(self) == list(other)

    def _read(self, size: int, start: int) -> T:
        return pickle.loads(os.pread(self._scratch.file.fileno(), size, start))
