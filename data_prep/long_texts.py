"""Tokenising a long dialogue in parts, so that the examples which open every prompt are tokenised once."""

import re
from functools import lru_cache
from itertools import chain, pairwise
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

_SHORTEST_PART, _LONGEST_REMEMBERED = 512, 16_384
"""In characters."""


def encode_in_parts(tokenizer: "PreTrainedTokenizerBase", special: re.Pattern[str], text: str) -> list[int]:
    """The tokens of the whole text. A tokenizer treats each side of a `special` token by itself, so cuts go there.

    Both parts hold the token, since it may swallow the spaces beside it.
    """
    cuts: list[re.Match[str]] = []
    while cut := special.search(text, (cuts[-1].end() if cuts else 0) + _SHORTEST_PART):
        cuts.append(cut)
    starts, ends = [0, *(cut.start() for cut in cuts)], [*(cut.end() for cut in cuts), len(text)]
    parts = [
        (_remembered if end - start <= _LONGEST_REMEMBERED else _encode)(tokenizer, text[start:end])
        for start, end in zip(starts, ends, strict=True)
    ]
    for cut, (before, after) in zip(cuts, pairwise(parts), strict=True):
        if not before[-1] == after[0] == tokenizer.convert_tokens_to_ids(cut[0]):  # Some count only as a whole word.
            return _encode(tokenizer, text)
    return [*parts[0], *chain.from_iterable(part[1:] for part in parts[1:])]


def _encode(tokenizer: "PreTrainedTokenizerBase", text: str) -> list[int]:
    return tokenizer.encode(text, add_special_tokens=False, split_special_tokens=False, verbose=False)


_remembered = lru_cache(256)(_encode)
