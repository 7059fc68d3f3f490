"""Gathering the problems with a recipe and its inputs, so that one does not hide the next."""

from collections.abc import Iterator
from contextlib import contextmanager

from charter.data_prep.errors import CharterError


class Problems:
    def __init__(self) -> None:
        self._places: dict[str, str] = {}

    def add(self, problem: str, place: str = "") -> None:
        """A problem that several stages share is given once, at the first of them."""
        self._places.setdefault(problem, place)

    @contextmanager
    def at(self, place: str = "") -> Iterator[None]:
        """A CharterError ends the block, and is kept for later."""
        try:
            yield
        except CharterError as error:
            self.add(str(error), place)

    def lines(self) -> list[str]:
        return [f"{place}: {problem}" if place else problem for problem, place in self._places.items()]

    def raise_any(self) -> None:
        if self._places:
            raise CharterError("\n".join(self.lines()))
