"""`reward`: a preference model, trained on soft or hard labels, with centred scores."""

import random
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from charter.data_prep.chat import ChatFormat
from charter.data_prep.records import Preference, assistant, digest
from charter.training.models.loading import ModelSpec
from charter.training.objectives import Comparison, preference_loss
from charter.training.roles import Learner
from charter.training.settings import RewardSettings
from charter.training.stages.loop import Outcome, Workspace, encode_all, fit
from charter.training.trainer import Trainer
from charter.training.tree.prefix_tree import Span

_MAX_HELD_OUT_PROMPTS = 2000
_CENTRING_PAIRS = 64


@dataclass(frozen=True)
class _Labelled:
    row: Comparison
    opener: str
    tag: str | None


def reward(preferences: Sequence[Preference], settings: RewardSettings, workspace: Workspace) -> Outcome:
    model = workspace.models[settings.model]
    encode = partial(_encode, chat=model.chat, limit=min(settings.max_length, model.context))
    pairs, outcome = encode_all(preferences, encode, settings.max_drop_share)
    train, held_out = _split(pairs, settings)

    spec = ModelSpec(model.path, "score", settings.trainer.dtype, settings.seed, settings.head_scale)
    scorer = Learner(workspace.trainers, "reward", spec, settings.trainer)
    steps = fit(scorer, preference_loss, [pair.row for pair in train], settings.seed, workspace)

    # The held-out answers are the reference for centring, topped up from the training set if they are few.
    extra = random.Random(settings.seed).sample(train, min(len(train), max(0, _CENTRING_PAIRS - len(held_out))))
    scores = np.concatenate(scorer.read([span for pair in held_out + extra for span in pair.row.spans]))
    offset = workspace.trainers.each(Trainer.shift_scores, scorer.name, float(scores.mean()))[0]
    workspace.export(scorer)

    outcome.counts.update(train=len(train), held_out=len(held_out), steps=steps)
    margins = (scores[0::2] - scores[1::2])[: len(held_out)]
    outcome.results = _accuracy(held_out, margins) | {"score_std": float(scores.std()), "score_offset": offset}
    return outcome


def _encode(preference: Preference, chat: ChatFormat, limit: int) -> _Labelled | str:
    first, second = (chat.transcript([*preference.messages, assistant(text)]) for text in preference.responses)
    if first == second:
        return "identical"
    if max(len(first), len(second)) > limit:
        return "too_long"
    row = Comparison((Span.whole(first), Span.whole(second)), preference.p_first)
    return _Labelled(row, preference.opener, preference.tag)


def _split(pairs: Sequence[_Labelled], settings: RewardSettings) -> tuple[list[_Labelled], list[_Labelled]]:
    """Hold out whole conversations, known by their first user turn, so that no prompt is on both sides."""
    openers = sorted({pair.opener for pair in pairs}, key=lambda opener: digest(settings.seed, opener))
    held = set(openers[: min(round(settings.held_out * len(openers)), len(openers) - 1, _MAX_HELD_OUT_PROMPTS)])
    return [pair for pair in pairs if pair.opener not in held], [pair for pair in pairs if pair.opener in held]


def _accuracy(pairs: list[_Labelled], margins: np.ndarray) -> dict[str, Any]:
    """How often the model sides with the label. Labels of exactly 0.5 take no side and are left out."""
    hits = [
        (pair.tag, float(1 + np.sign(margin * (pair.row.p_first - 0.5))) / 2)
        for pair, margin in zip(pairs, margins, strict=True)
        if pair.row.p_first != 0.5
    ]
    if not hits:
        return {}
    tags = sorted({tag for tag, _ in hits if tag})
    return {
        "accuracy": float(np.mean([hit for _, hit in hits])),
        "accuracy_by_tag": {name: float(np.mean([hit for tag, hit in hits if tag == name])) for name in tags},
    }
