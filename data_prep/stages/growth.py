"""What the stages that grow prompts share: the prompts so far, their filters, and the watch on the yield."""

import math
import unicodedata
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from charter.data_prep.novelty import Novelty, words
from charter.data_prep.records import Output, Record, digest, user
from charter.data_prep.settings import GrowthStage
from charter.data_prep.shelf import Shelf

_WORDS = range(4, 151)
_WINDOW = 64
_LEAST_ROUND = 16

Report = Callable[[Output[Record]], None]
"""Is told of everything so far, after each round."""
Grown = tuple[Output[Record], dict[str, Any]]
"""The prompts, and the stage's results."""


@dataclass
class Well:
    """Dries up when a window of requests gives too few prompts."""

    min_yield: float
    dry: bool = False
    _asked: int = 0
    _kept: int = 0

    def draw(self, asked: int, kept: int) -> None:
        self._asked, self._kept = self._asked + asked, self._kept + kept
        if self._asked >= _WINDOW:
            self.dry = self._kept < self.min_yield * self._asked
            self._asked = self._kept = 0


class Pool:
    """The prompts that have been kept. None is like another, or like a seed."""

    def __init__(self, seeds: Sequence[str], settings: GrowthStage) -> None:
        self.output, self._settings = Output[Record](Shelf(), counts=Counter(kept=0)), settings
        self._novelty = Novelty(settings.count, settings.max_similarity)
        for seed in seeds:
            self._novelty.admit(seed)
        self._ascii = all(seed[0].isascii() for seed in seeds)

    @property
    def missing(self) -> int:
        return self._settings.count - len(self.output.records)

    def round_size(self, first_guess: float) -> int:
        """How many requests should fill the pool, at the yield so far. It is not trusted to more than double them."""
        asked, kept = self.output.counts["requests"], len(self.output.records)
        wanted = math.ceil(self.missing * (asked + 1) / (kept + first_guess))
        return min(max(wanted, _LEAST_ROUND), max(2 * asked, _WINDOW), self._settings.round_size)

    def offer(self, instruction: str, given: str, tag: str | None, provenance: dict[str, Any]) -> bool:
        """Keep the instruction, with the input that is `given` for it, or count why not."""
        if not self.missing:
            self.output.counts["surplus"] += 1
            return False
        if flaw := self._flaw(instruction):
            self.output.drops[flaw] += 1
            return False
        prompt, origin = f"{instruction}\n\n{given}".strip(), {"model": self._settings.model} | provenance
        self.output.records.append(Record(id=digest(prompt), messages=[user(prompt)], tag=tag, provenance=origin))
        self.output.counts["kept"] += 1
        return True

    def results(self, coverage: dict[str, dict[str, int]], remedy: str) -> dict[str, Any]:
        results: dict[str, Any] = {"stopped": "dried_up" if self.missing else "count", "coverage": coverage}
        if self.missing:
            results["warnings"] = [
                f"The yield dried up at {len(self.output.records):,} of {self._settings.count:,} prompts: under "
                f"min_yield={self._settings.min_yield} were kept for each request. Try {remedy}, a higher temperature "
                "or a larger model."
            ]
        return results

    def _flaw(self, instruction: str) -> str | None:
        if (length := len(words(instruction))) not in _WORDS:
            return "too_short" if length < _WORDS.start else "too_wordy"
        first = instruction[0]
        opens_well = unicodedata.category(first)[0] in "LN" or first in "¿¡"
        if not opens_well or (self._ascii and not first.isascii()):
            return "bad_start"
        return None if self._novelty.admit(instruction) else "similar"
