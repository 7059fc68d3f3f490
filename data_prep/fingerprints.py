"""Texts as 64-bit numbers, so that millions can be counted and ranked in a few bytes each."""

import numpy as np
from numpy.typing import ArrayLike

from charter.data_prep.records import digest


def fingerprint(*parts: object) -> int:
    return int(digest(*parts), 16)


def distinct(fingerprints: ArrayLike) -> np.ndarray:
    """In rising order. `np.unique` would build a hash table several times their size."""
    ordered = np.sort(fingerprints)
    return np.delete(ordered, np.flatnonzero(ordered[1:] == ordered[:-1]))
