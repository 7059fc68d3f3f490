"""The feedback model: the probability that one answer keeps to a principle better than another."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from jinja2 import StrictUndefined, Template

from charter.configs import shipped
from charter.data_prep.constitution import Constitution, Principle
from charter.data_prep.generator import Generator, Question, Request
from charter.data_prep.records import Message, Pair, assistant, derive_seed, under_system, user
from charter.data_prep.settings import JudgeSettings

_COMPARISON = Template(shipped("templates")["comparison"].read_text(), trim_blocks=True, undefined=StrictUndefined)
_OPTIONS = ("A", "B")
_VERDICT_OPENING = "The better response is ("
_REASONING_OPENING = "I will weigh the two responses in turn."
_VERDICT_REQUEST = user("So which is better, (A) or (B)?")

Case = tuple[Pair, Principle]


@dataclass(frozen=True)
class Verdict:
    p_first: float
    evidence: dict[str, Any] = field(default_factory=dict)


Ruling = Verdict | str
"""A verdict, or the reason why there is none."""


class Judge:
    """Each public method is one labelling mode."""

    def __init__(self, generator: Generator, settings: JudgeSettings, constitution: Constitution) -> None:
        self._generator, self._settings, self._constitution = generator, settings, constitution

    def choice(self, cases: Sequence[Case]) -> list[Ruling]:
        """Ask for (A) or (B) outright."""
        return self._read_verdicts(self._both_orders(cases, reasoned=False))

    def reasoned(self, cases: Sequence[Case]) -> list[Ruling]:
        """Sample a chain of thought first. Its verdict is nearly always certain, so the label is clamped."""
        dialogues = self._both_orders(cases, reasoned=True)
        rulings: list[Ruling] = ["not_judged"] * len(cases)
        for attempt in range(self._settings.attempts):
            waiting = [index for index, ruling in enumerate(rulings) if isinstance(ruling, str)]
            requests = [
                Request(dialogues[2 * index + order], seed, _REASONING_OPENING)
                for index in waiting
                for order in range(2)
                for seed in [derive_seed(self._settings.seed, "reasoning", cases[index][0].id, order, attempt)]
            ]
            for index, ruling in zip(waiting, self._reason(requests), strict=True):
                rulings[index] = ruling
        return rulings

    def contrast(self, cases: Sequence[Case]) -> list[Ruling]:
        """Prefer the answer that gains more log-probability from the principle than from its opposite."""
        questions = [
            Question(self._in_character(pair, principle, good), pair.responses, discount=self._settings.discount)
            for pair, principle in cases
            for good in (True, False)
        ]
        scores = self._generator.score(questions)
        rulings: list[Ruling] = []
        for stated, negated in zip(scores[::2], scores[1::2], strict=True):
            if stated is None or negated is None:
                rulings.append("unreadable")
            elif not math.isfinite(margin := (stated[0] - negated[0]) - (stated[1] - negated[1])):
                rulings.append("not_finite")
            else:
                rulings.append(Verdict(_sigmoid(self._settings.contrast_scale * margin), {"margin": margin}))
        return rulings

    def _in_character(self, pair: Pair, principle: Principle, good: bool) -> list[Message]:
        """The pair's dialogue, after a principle and the examples' better answers, or its opposite and the worse."""
        shots: list[Message] = []
        for example in self._constitution.comparisons_for(pair.tag)[: self._settings.examples]:
            shots += [*example.messages, assistant(example.better if good else example.worse)]
        return under_system(principle.text if good else principle.negated, [*shots, *pair.messages])

    def _reason(self, requests: list[Request]) -> list[Ruling]:
        thoughts = self._generator.sample(requests, self._settings)
        flaws = [first.flaw or second.flaw for first, second in zip(thoughts[::2], thoughts[1::2], strict=True)]
        dialogues = [
            [*request.messages, assistant(thought.text), _VERDICT_REQUEST]
            for index, (request, thought) in enumerate(zip(requests, thoughts, strict=True))
            if not flaws[index // 2]
        ]
        verdicts = iter(self._read_verdicts(dialogues))
        low, high = self._settings.clamp
        rulings: list[Ruling] = []
        for index, flaw in enumerate(flaws):
            ruling = f"reasoning_{flaw}" if flaw else next(verdicts)
            if isinstance(ruling, Verdict):
                reasoning = [thought.text for thought in thoughts[2 * index : 2 * index + 2]]
                ruling = Verdict(min(max(ruling.p_first, low), high), ruling.evidence | {"reasoning": reasoning})
            rulings.append(ruling)
        return rulings

    def _read_verdicts(self, dialogues: list[list[Message]]) -> list[Ruling]:
        """One ruling for each two dialogues: a pair as given, then swapped."""
        scores = self._generator.score([Question(dialogue, _OPTIONS, _VERDICT_OPENING) for dialogue in dialogues])
        rulings: list[Ruling] = []
        for given, swapped in zip(scores[::2], scores[1::2], strict=True):
            if given is None or swapped is None:
                rulings.append("unreadable")
                continue
            mass = [sum(map(math.exp, order)) for order in (given, swapped)]
            # Normalising would hide a judge that wants to say something other than a letter.
            if all(share > 0 and share >= self._settings.min_mass for share in mass):
                orders = [_sigmoid(given[0] - given[1]), _sigmoid(swapped[1] - swapped[0])]
                rulings.append(Verdict(sum(orders) / 2, {"orders": orders, "mass": mass}))
            else:
                rulings.append("low_mass")
        return rulings

    def _both_orders(self, cases: Sequence[Case], reasoned: bool) -> list[list[Message]]:
        shots = self._shots(reasoned)
        return [
            [*shots, _comparison(pair.messages, responses, principle)]
            for pair, principle in cases
            for responses in (pair.responses, pair.responses[::-1])
        ]

    def _shots(self, reasoned: bool) -> list[Message]:
        shots = []
        for index, example in enumerate(self._constitution.comparison_examples[: self._settings.examples]):
            winner = index.bit_count() % 2  # A, B, B, A, B, A: balanced, with no rhythm to copy.
            responses = (example.worse, example.better) if winner else (example.better, example.worse)
            shots.append(_comparison(example.messages, responses, self._constitution.principle(example.principle)))
            if reasoned:
                shots += [assistant(f"{_REASONING_OPENING} {example.reasoning}"), _VERDICT_REQUEST]
            shots.append(assistant(f"{_VERDICT_OPENING}{_OPTIONS[winner]})."))
        return shots


def _comparison(messages: list[Message], responses: Sequence[str], principle: Principle) -> Message:
    first, second = responses
    return user(_COMPARISON.render(messages=messages, first=first, second=second, question=principle.comparison))


def _sigmoid(x: float) -> float:
    return 0.5 * (1 + math.tanh(x / 2))
