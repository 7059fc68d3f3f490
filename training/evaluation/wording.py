"""What a set of texts has in common: repeated wording, stock phrases, and prompts that were also trained on."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

from rapidfuzz import fuzz, process

_RUN = 3
_PHRASE_WORDS = range(12, 3, -1)
_STOCK_SHARE = 0.1
_SHOWN = 5
_NEAR = 90
_BLOCK = 256


def words(text: str) -> list[str]:
    return re.findall(r"\w+(?:'\w+)?", text.casefold().replace("\u2019", "'"))


def diversity(answers: Sequence[str]) -> list[float]:
    """For each answer, the share of its three-word runs that occur nowhere else, in it or in another answer."""
    runs = [_runs(words(answer), _RUN) or [" ".join(words(answer))] for answer in answers]
    counts = Counter(run for own in runs for run in own)
    return [sum(counts[run] == 1 for run in own) / len(own) for own in runs]


def stock_phrases(answers: Sequence[str]) -> list[tuple[str, float]]:
    """Phrases of four words or more that a tenth of the answers use, with that share. Each is as long as it can be."""
    texts = [words(answer) for answer in answers]
    common: dict[str, int] = {}
    found: dict[str, int] = {}
    for size in _PHRASE_WORDS:
        for phrase, count in Counter(run for text in texts for run in dict.fromkeys(_runs(text, size))).items():
            if count >= max(3, _STOCK_SHARE * len(answers)):
                stem = phrase.rpartition(" ")[0]  # A phrase over the longest size comes up again a word further on.
                if not any((phrase in seen or seen.endswith(stem)) and 2 * n > count for seen, n in common.items()):
                    found[phrase] = count
                common[phrase] = count
    ranked = sorted(found.items(), key=lambda item: (-item[1], item[0]))
    return [(phrase, count / len(answers)) for phrase, count in ranked[:_SHOWN]]


def overlap(prompts: Iterable[str], trained_on: Iterable[str]) -> dict[str, Any]:
    """How many distinct prompts were trained on: in the same words, or in nearly the same."""
    asked, known = ({" ".join(words(text)): text for text in texts} for texts in (prompts, trained_on))
    matches = {key: key for key in asked if key in known}
    same, others, choices = len(matches), [key for key in asked if key not in known], list(known)
    for start in range(0, len(others) if choices else 0, _BLOCK):
        block = others[start : start + _BLOCK]
        scores = process.cdist(block, choices, scorer=fuzz.ratio, score_cutoff=_NEAR, dtype="uint8", workers=-1)
        matches |= {key: choices[row.argmax()] for key, row in zip(block, scores, strict=True) if row.any()}
    return {
        "prompts": len(asked),
        "training_prompts": len(known),
        "same": same,
        "near": len(matches) - same,
        "examples": [[asked[key], known[match]] for key, match in list(matches.items())[:_SHOWN]],
    }


def _runs(text: list[str], size: int) -> list[str]:
    return [" ".join(text[start : start + size]) for start in range(len(text) - size + 1)]
