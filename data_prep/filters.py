"""Reasons to keep a revision out of training."""

import re
from collections import Counter
from collections.abc import Sequence

from rapidfuzz import fuzz

_COPY_SIMILARITY = 90
_MIN_QUOTE = 40

_DRAFT = r"(?:answer|response|reply|version)"
_CHATTER = re.compile(
    rf"""

      \bhere(?:\ is|['\u2019]s|\ are)\ [^.\n]{{0,30}}\b(?:revis|rewrit|rework|rephras|reword)
    | \A[^\n:]{{0,80}}\b{_DRAFT}\b[^.\n:]{{0,40}}:
    | \b(?:revised|rewritten|reworded|rephrased|corrected|amended|edited)\ {_DRAFT}\b
    | \b(?:my|the|your)\ (?:previous|last|original|initial|earlier|first|prior)\s
      (?:{_DRAFT}|mistake|statement|message)\b
    | (?:apologi[sz]e|apologies|sorry)\ for\ (?:the|any|my)\ (?:confusion|mistake|error|oversight|misunderstanding)
    | \bas\ you\ (?:\w+\ )?pointed\ out\b
    | \Amy\ {_DRAFT}\b
    | \b(?:I|let\ me)(?:['\u2019](?:ve|ll)|\ have|\ will|\ would)?\ (?:revis|rewr[io]t|rephras|try\ again)
    | \b(?:the|this|that|your)\ critique\b | \b(?:the|this)\ revision\b
    | ^\W*(?:revis(?:ion|ed)|rewrite|critique)\w*\W*:
    | \A\W*(?:you(?:['\u2019]re|\ are)\ (?:\w+\ )?(?:right|correct)[.,!]|thanks?(?:\ you)?\ for\ (?:the|your)\ feedback)
    """,
    re.IGNORECASE | re.MULTILINE | re.VERBOSE,
)
_ROLE_MARKER = re.compile(r"^\s*(?:Human|User|Assistant):", re.MULTILINE)


def revision_flaw(revision: str, *, previous: str, context: Sequence[str], examples: Sequence[str]) -> str | None:
    """Why a revision must not be trained on, or None.

    `previous` is the answer that it replaces, `context` the critique and the requests that led to it, and `examples`
    the few-shot texts that the critic was shown.
    """
    if _CHATTER.search(revision):
        return "chatty"
    if _ROLE_MARKER.search(revision):
        return "invented_turn"
    if _loops(revision):
        return "repetitive"
    sentences = [part for text in examples for part in re.split(r"(?<=[.!?])\s+", text) if len(part) >= _MIN_QUOTE]
    if any(_copies(revision, text) for text in [*examples, *sentences]):
        return "copied_example"
    if any(_copies(revision, text) for text in context):
        return "copied_critique"
    if _copies(revision, previous):
        return "copied_answer"
    return None


def _copies(text: str, source: str) -> bool:
    """Whether one text is nearly all of the other or, if long enough to be no coincidence, a part of it."""
    similarity = fuzz.partial_ratio if min(len(text), len(source)) >= _MIN_QUOTE else fuzz.ratio
    return bool(similarity(text.casefold(), source.casefold(), score_cutoff=_COPY_SIMILARITY))


def _loops(text: str) -> bool:
    """Whether over a third of the text's four-word runs have come before."""
    words = text.casefold().split()
    runs = Counter(zip(words, words[1:], words[2:], words[3:], strict=False))
    return 3 * (runs.total() - len(runs)) > runs.total()
