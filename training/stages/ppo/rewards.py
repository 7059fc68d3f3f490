"""PPO's score for an answer: a weighted sum of a reward model's, a judge's and the user's own functions'."""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from statistics import fmean

from charter.data_prep.constitution import Constitution
from charter.data_prep.errors import CharterError
from charter.data_prep.generator import Sample
from charter.data_prep.records import Pair, Record, assistant, digest
from charter.data_prep.stages.label import judge_pairs
from charter.training.settings import PpoSettings, RewardFunction
from charter.training.stages.ppo.functions import load_function
from charter.training.stages.ppo.models import PpoModels
from charter.training.stages.ppo.rollouts import Rollouts
from charter.training.tree.prefix_tree import Span

Answers = dict[int, tuple[Record, str]]
"""A step's whole answers with their prompts, by their episodes' places."""
Scorer = Callable[[Answers], dict[int, float]]
"""Leaves out an answer that it cannot read."""

_PAIRS_BEFORE_JUDGING = 16


class Rewards:
    def __init__(
        self, settings: PpoSettings, models: PpoModels, rollouts: Rollouts, constitution: Constitution | None
    ) -> None:
        self._settings, self._models, self._rollouts, self._constitution = settings, models, rollouts, constitution
        self._parts: dict[str, tuple[float, Scorer]] = {}
        if settings.reward_model:
            self._parts["model"] = settings.reward_model.weight, self._by_model
        if settings.judge:
            self._parts["judge"] = settings.judge.weight, self._by_judge
        for number, function in enumerate(settings.reward_function, 1):
            name = f"function_{number}" if len(settings.reward_function) > 1 else "function"
            self._parts[name] = (
                function.weight,
                partial(_by_function, load_function(function.file, function.name), function),
            )
        self._metrics: dict[str, float] = {}

    def score(self, prompts: Sequence[Record], samples: Sequence[Sample]) -> tuple[list[float], dict[str, float]]:
        """An answer that is unfinished, or that any part cannot read, gets `cut_off_score`."""
        episodes = enumerate(zip(prompts, samples, strict=True))
        answers = {place: (prompt, sample.text) for place, (prompt, sample) in episodes if sample.flaw is None}
        totals, self._metrics = dict.fromkeys(answers, 0.0), {}
        for name, (weight, scorer) in self._parts.items():
            given = scorer(answers)
            totals = {place: total + weight * given[place] for place, total in totals.items() if place in given}
            if given and len(self._parts) > 1:
                self._metrics[f"reward_{name}"] = fmean(given.values())
        scores = [totals.get(place, self._settings.cut_off_score) for place in range(len(samples))]
        return scores, {"reward": fmean(scores), "scored_rate": len(totals) / len(samples), **self._metrics}

    def _by_model(self, answers: Answers) -> dict[int, float]:
        """It reads each answer as text, in its own tokens."""
        folder, model = self._models.reward_folder, self._models.reward
        assert folder and model
        tokens = {
            n: folder.chat.transcript([*prompt.messages, assistant(text)]) for n, (prompt, text) in answers.items()
        }
        spans = {place: Span.whole(own) for place, own in tokens.items() if len(own) <= folder.context}
        return {place: score.item() for place, score in zip(spans, model.read(list(spans.values())), strict=True)}

    def _by_judge(self, answers: Answers) -> dict[int, float]:
        """Each answer meets its two neighbours among its prompt's answers. Winning both is 1, and losing both -1."""
        assert self._settings.judge and self._constitution
        groups: dict[int, dict[str, int]] = defaultdict(dict)
        # The same text twice is one contestant, which stands at its first place.
        stand_ins = {n: groups[n // self._settings.n].setdefault(text, n) for n, (_, text) in answers.items()}
        places = (list(group.values()) for group in groups.values())
        meetings = [pair for own in places for pair in zip(own, own[1:] + own[: len(own) > 2], strict=False)]
        pairs = [
            Pair(
                **dict(prompt) | {"id": digest(prompt.id, first, second)}, responses=(first, second)
            )  # Ids draw principles.
            for (prompt, first), (_, second) in ((answers[a], answers[b]) for a, b in meetings)
        ]
        job = partial(judge_pairs, settings=self._settings.judge, constitution=self._constitution)
        margins, failures = defaultdict(list), []
        for (first, second), ruling in zip(meetings, self._rollouts.share_out(job, pairs), strict=True):
            if isinstance(ruling, str):
                failures.append(ruling)
            else:
                margins[first].append(2 * ruling.p_first - 1)
                margins[second].append(1 - 2 * ruling.p_first)
        if len(failures) > self._settings.max_drop_share * max(len(pairs), _PAIRS_BEFORE_JUDGING):
            raise CharterError(
                f"The judge gave no verdict on {len(failures)} of a step's {len(pairs)} pairs ({failures[0]}), which "
                f"is more than max_drop_share={self._settings.max_drop_share} allows."
            )
        self._metrics["unjudged_rate"] = len(failures) / max(1, len(pairs))
        return {place: fmean(margins[stand_in] or [0]) for place, stand_in in stand_ins.items()}


def _by_function(function: Callable[..., object], given: RewardFunction, answers: Answers) -> dict[int, float]:
    scores = {}
    for place, (prompt, text) in answers.items():
        try:
            scores[place] = float(function([message.model_dump() for message in prompt.messages], text))  # type: ignore[arg-type]
            if not math.isfinite(scores[place]):
                raise ValueError(f"it returned {scores[place]}")
        except Exception as error:
            raise CharterError(
                f"{given.file}:{given.name} gave no number for the answer {text!r:.200}: {error!r}"
            ) from error
    return scores
