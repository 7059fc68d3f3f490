"""Asking a model which of a constitution's tags a prompt has, so that prompts need no tags of their own."""

import json
from collections import Counter
from collections.abc import Sequence

import numpy as np

from charter.data_prep.constitution import Constitution
from charter.data_prep.generator import Generator, Question
from charter.data_prep.records import Record, user

_MIN_VARIANCE = 0.01


def tag_chances(records: Sequence[Record], tagger: Generator, constitution: Constitution) -> list[dict[str, float]]:
    """For each record, the probability of each tag, or nothing if the tagger gives no answer. Its own tag is unseen.

    A small model favours one word whatever it is asked, so the constitution's examples show what its scores look like
    for each tag, and a prompt is placed by its distance from those (linear discriminant analysis).
    """
    tags = constitution.tags
    words = [tag.word for tag in tags.values()]
    examples = [(place, text) for place, tag in enumerate(tags.values()) for text in tag.examples]
    requests = ["\n".join(m.content for m in record.messages if m.role == "user") for record in records]
    answers = tagger.score([_question(text, words) for text in [*(text for _, text in examples), *requests]])
    scores = np.array([answer or [np.nan] * len(words) for answer in answers]).reshape(-1, len(words))
    known, logits = np.split(scores - scores.mean(1, keepdims=True), [len(examples)])
    if examples:
        places = np.array([place for place, _ in examples])
        centres = np.array([np.nanmean(known[places == place], 0) for place in range(len(words))])
        variance = np.nanmean(((known - centres[places]) ** 2).sum(1)) / (len(words) - 1)
        logits = -((logits[:, None] - centres) ** 2).sum(-1) / (2 * max(variance, _MIN_VARIANCE))
    chances = np.exp(logits - logits.max(1, keepdims=True))
    chances /= chances.sum(1, keepdims=True)
    return [dict(zip(tags, row.tolist(), strict=True)) if np.isfinite(row).all() else {} for row in chances]


def retag[R: Record](
    records: Sequence[R], tagger: Generator, constitution: Constitution, drops: Counter[str]
) -> list[R]:
    """The records, each with its likeliest tag."""
    tagged = []
    for record, chances in zip(records, tag_chances(records, tagger, constitution), strict=True):
        if chances:
            tagged.append(record.model_copy(update={"tag": max(chances, key=chances.__getitem__)}))
        else:
            drops["untagged"] += 1
    return tagged


def _question(request: str, words: list[str]) -> Question:
    asked = f"Is this request {', '.join(words[:-1])} or {words[-1]}? {json.dumps(request, ensure_ascii=False)}"
    return Question([user(asked)], [f" {word}" for word in words], "The request is")
