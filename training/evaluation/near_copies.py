"""Which of many texts are at least 90% the same as another, without comparing it with each of them.

Texts of m and n characters are that alike if 0.45 (m + n) characters of each line up. A character that is dropped from
the first spoils at most 4 of its four-character pieces, and one that is put in at most 3, so 0.15 (m + n) - 3 of its
pieces are in the second too. Counting shared pieces never rules out a near copy. It rules out most other texts of up to
a few hundred characters; longer ones share that many by chance.
"""

from array import array
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import repeat

import numpy as np
from rapidfuzz import fuzz, process

_NEAR = 90
_PIECE = 4
_SHARED = (2 * _PIECE - 1) * _NEAR / 200 - (_PIECE - 1)
_UNCOUNTED = 0.1
"""This share of a text's pieces, the commonest, is taken as found: they cost the most to count and tell the least."""


class NearCopies:
    def __init__(self, texts: Sequence[str]) -> None:
        self._texts = np.array(texts, object)
        users = Counter(piece for text in texts for piece in set(_pieces(text)))
        self._holders: dict[tuple[str, ...], array[int]] = defaultdict(lambda: array("i"))
        self._lengths = np.array([len(text) for text in texts])
        self._uncounted = (_UNCOUNTED * self._lengths).astype(int)
        for place, text in enumerate(texts):
            for piece in sorted(_pieces(text), key=users.__getitem__, reverse=True)[self._uncounted[place] :]:
                self._holders[piece].append(place)

    def among(self, others: Sequence[str]) -> Iterator[tuple[int, int, int]]:
        """(a place in `others`, that of a text which it nearly copies, how alike they are in percent), in order."""
        candidates = list(map(self._candidates, others))
        owners, places = np.arange(len(others)).repeat(list(map(len, candidates))), np.concatenate(candidates)
        pairs = self._texts[places].tolist(), np.array(others, object)[owners].tolist()
        scores = process.cpdist(*pairs, scorer=fuzz.ratio, score_cutoff=_NEAR, dtype="uint8", workers=-1)
        return zip(*(own[scores > 0].tolist() for own in (owners, places, scores)), strict=True)

    def _candidates(self, other: str) -> np.ndarray:
        found = np.frombuffer(b"".join(map(self._holders.get, set(_pieces(other)), repeat(b""))), np.intc)
        shared = np.bincount(found, minlength=len(self._texts)) + self._uncounted
        # One piece is spared, so that no error in the last digit rules out a copy.
        return np.flatnonzero(shared + _PIECE >= _SHARED * (self._lengths + len(other)))


def _pieces(text: str) -> Iterator[tuple[str, ...]]:
    return zip(*(text[start:] for start in range(_PIECE)), strict=False)
