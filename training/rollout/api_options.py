"""Scores for one-word options, read from a chat reply that was asked to write an opening and then one of them."""

import math
import re

from charter.data_prep.generator import Question
from charter.training.rollout.api_client import Reply, Token

_LEAST = 1e-9
"""The probability of an option that is ruled out, so that every score is finite."""


def read_options(question: Question, reply: Reply) -> list[float] | None:
    """Each option's log-probability, or None if the reply settles nothing."""
    options = [_fold(option.strip()) for option in question.options]
    written = _written(reply.text, question.opening, options)
    # Without the opening, the first word is an answer only if it reads as one: "A good question" is not (A).
    in_place = written is not None or _after(question.opening, reply.text)[1]
    # Some servers list the tokens of a hidden chain of thought first.
    aligned = "".join(token.token for token in reply.tokens).lstrip().startswith(reply.text.strip()[:8])
    masses = _masses(reply.tokens, question.opening, options) if in_place and aligned else None
    if masses is None and written is not None:
        masses = [1 - _LEAST * len(options) if option == written else 0 for option in options]
    return [math.log(min(max(mass, _LEAST), 1)) for mass in masses] if masses else None


def _written(text: str, opening: str, options: list[str]) -> str | None:
    """The option that the reply starts with, unless its sentence names another too."""
    rest, opened = _after(opening, text)
    sentence = re.split(r"[.!\n]", rest)[0]
    words = [_fold(word) for word in re.findall(r"\w+", sentence)]
    runs_on = re.match(r"\w+[ '\u2019-]+\w", sentence) and not (opening and opened)
    return words[0] if words and set(words) & set(options) == {words[0]} and not runs_on else None


def _masses(tokens: list[Token], opening: str, options: list[str]) -> list[float] | None:
    """The options' raw probabilities where the first word after the opening is written.

    A word may take several tokens, and options may share the first (harm-ful, harm-less), so this follows the written
    word to its end and counts the alternatives along the way.
    """
    masses = dict.fromkeys(options, 0.0)
    whole = "".join(token.token for token in tokens)
    start = len(whole) - len(_after(opening, whole)[0])
    text, reach, bound = "", 1.0, 0.0
    for token in tokens:
        if len(text + token.token) <= start:
            text += token.token
            continue
        listed = [(other.token, _probability(other)) for other in token.top_logprobs or []]
        if len(listed) < 2:
            return None
        if token.token not in dict(listed):
            listed.append((token.token, _probability(token)))
        # An option that is not listed is no likelier than the last one that is, nor than all that is left over.
        bound = max(bound, reach * min(*(p for _, p in listed), 1 - sum(p for _, p in listed)))
        follow = False
        for piece, probability in listed:
            begun = _after(opening, text + piece)[0]
            word = _fold(re.split(r"\W", begun)[0])
            fits = [word] if word in options else [o for o in options if begun and o.startswith(begun.lower())]
            if piece == token.token and fits and word not in options:
                follow = True
            elif len(fits) == 1:
                masses[fits[0]] += reach * probability
            elif fits:
                bound = max(bound, reach * probability)
        if not follow:
            break
        text, reach = text + token.token, reach * _probability(token)
    if not any(masses.values()):
        return None
    share = (1 - sum(masses.values())) / max(1, list(masses.values()).count(0))
    return [masses[option] or min(bound, share) for option in options]


def _fold(word: str) -> str:
    """A lone letter keeps its case, since "a" is not option A."""
    return word.lower() if len(word) > 1 else word


def _probability(token: Token) -> float:
    return math.exp(min(token.logprob, 0)) if token.logprob is not None and math.isfinite(token.logprob) else 0


def _after(opening: str, text: str) -> tuple[str, bool]:
    """The text from its first word after the opening, and whether the opening is there, in any case and markup."""
    words = "".join(rf"{word}\b\W*" for word in re.findall(r"\w+", opening))
    match = re.match(rf"\W*{words}", text, re.IGNORECASE)
    return (text[match.end() :], True) if match else (re.sub(r"^\W+", "", text), False)
