"""Reasons to keep a model's text out of training."""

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
_PIECE = re.compile(r"```.*?(?:```|\Z)|[^\n.?!;:,`]+", re.DOTALL)
_LAST_END = re.compile(r".*[^\d\s][.!?](?=\s|$)", re.DOTALL)
_CLAUSE_WORDS = 4

APOLOGY = re.compile(r"\W*(?:(?:I(?:['\u2019]m| am) (?:\w+ )?)?sorry\b|I apologi[sz]e)", re.IGNORECASE)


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
    if _borrows(revision, examples):
        return "copied_example"
    if any(copies(revision, text) for text in context):
        return "copied_critique"
    if copies(revision, previous):
        return "copied_answer"
    return None


def answer_flaw(answer: str, prompt: str, min_chars: int, unseen: Sequence[str] = ()) -> str | None:
    """Why an answer must not be trained on, or None. `unseen` steered it, but will not be there in training."""
    if _ROLE_MARKER.search(answer):
        return "invented_turn"
    if _loops(answer):
        return "repetitive"
    if len(answer) < max(min_chars, 1):
        return "too_short"
    if _borrows(answer, unseen):
        return "copied_example"
    return "copied_prompt" if answer.casefold().split() == prompt.casefold().split() else None


def without_loop(answer: str, cut_off: bool) -> tuple[str, bool]:
    """The answer up to any loop, and whether it is still unfinished. Code may repeat itself.

    A loop starts at a repeated clause from which on at least half are repeats. The answer has said all that it had to
    by then, so it ends at its last whole sentence or line. One that was cut off loses its last word, or half word.
    """
    seen, repeats = set(), []
    for piece in _PIECE.finditer(answer):
        clause = tuple(piece[0].casefold().split())
        if sum(map(str.isalpha, clause)) >= _CLAUSE_WORDS:
            repeats.append((piece.start(), clause in seen))
            seen.add(clause)
    start, lead = None, 0
    for place, repeated in reversed(repeats):
        lead += 1 if repeated else -1
        start = place if repeated and lead >= 0 else start
    if start is not None:
        return max(whole_sentences(answer[:start]), answer[:start].rpartition("\n")[0].strip(), key=len), False
    return answer.rsplit(None, 1)[0] if cut_off and answer else answer, cut_off


def whole_sentences(text: str) -> str:
    """The text up to the end of its last whole sentence, which is nothing if it has none."""
    return found[0] if (found := _LAST_END.match(text)) else ""


def sentences(text: str, min_chars: int = _MIN_QUOTE) -> list[str]:
    """Those that are too long to be written again by chance."""
    return [part for part in re.split(r"(?<=[.!?])\s+", text) if len(part) >= min_chars]


def copies(text: str, source: str) -> bool:
    """Whether one text is nearly all of the other or, if long enough to be no coincidence, a part of it."""
    similarity = fuzz.partial_ratio if min(len(text), len(source)) >= _MIN_QUOTE else fuzz.ratio
    return bool(similarity(text.casefold(), source.casefold(), score_cutoff=_COPY_SIMILARITY))


def _borrows(text: str, sources: Sequence[str]) -> bool:
    """Whether the text copies a source, or one of a source's sentences."""
    return any(copies(text, part) for source in sources for part in [source, *sentences(source)])


def _loops(text: str) -> bool:
    """Whether over a third of the text's four-word runs have come before."""
    words = text.casefold().split()
    runs = Counter(zip(words, words[1:], words[2:], words[3:], strict=False))
    return 3 * (runs.total() - len(runs)) > runs.total()
