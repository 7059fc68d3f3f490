"""Whether a text is unlike every one before it, by ROUGE-L, in a time that does not grow with their number."""

import re
from itertools import combinations
from zlib import crc32

import numpy as np
from rapidfuzz import process
from rapidfuzz.distance import Indel

_UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"  # Thai, Japanese and Chinese: each character counts as a word.
_WORD = re.compile(rf"[{_UNSPACED}]|[^\s{_UNSPACED}\u2000-\u206f\u3000-\u303f\uff00-\uff0f!-/:-@\[-`{{-~]+")
_CHARACTERS = 0x110000
_SHORT = 8
_SLOTS = 16
_BUCKETS_A_TEXT = 8


def words(text: str) -> list[str]:
    return _WORD.findall(text.casefold())


def spell(text: str) -> str:
    """A character for each word. The Indel similarity of two such strings is the texts' ROUGE-L F-measure."""
    return "".join(chr(crc32(word.encode()) % _CHARACTERS) for word in words(text))


class Novelty:
    """A text is compared only with the latest few that share each of its runs of one to three words.

    Two similar texts all but always share a rare one. A text that is rejected is always truly too similar.
    """

    def __init__(self, capacity: int, max_similarity: float) -> None:
        """`capacity` is about how many texts will be added. More only lower the recall."""
        self._cutoff = min(max_similarity + 1e-6, 1)
        self._texts = [""]  # An empty slot points here.
        self._table = np.zeros((_BUCKETS_A_TEXT * max(capacity, 2**12) + 1, _SLOTS), np.int32)
        self._writes = np.zeros(len(self._table), np.uint8)

    def admit(self, text: str) -> bool:
        """Add the text, unless it is too like one that was added."""
        spelled = spell(text)
        buckets = self._buckets(spelled)
        others = [self._texts[number] for number in set(self._table[buckets].ravel().tolist())]
        if process.extractOne(spelled, others, scorer=Indel.normalized_similarity, score_cutoff=self._cutoff):
            return False
        self._table[buckets, self._writes[buckets] % _SLOTS] = len(self._texts)
        self._writes[buckets] += 1
        self._texts.append(spelled)
        return True

    def _buckets(self, spelled: str) -> np.ndarray:
        """A short text may have only common words and pairs, so it is also filed under what its like must share."""
        features = {spelled, *spelled, *(spelled[start : start + 2] for start in range(len(spelled)))}
        for size in range(3, 7) if len(spelled) <= _SHORT else ():
            if 2 * size >= self._cutoff * (len(spelled) + size):
                features.update(map("".join, combinations(spelled, size)))
        features.update(spelled[start : start + 3] for start in range(len(spelled)))
        return np.array([crc32(feature.encode(errors="surrogatepass")) for feature in features]) % len(self._table)
