"""`reward`: a preference model, trained on soft labels, hard labels or rankings, with centred scores."""

import random
from collections.abc import Sequence
from functools import partial
from itertools import islice
from statistics import fmean
from typing import Any

import numpy as np

from charter.data_prep.chat import ChatFormat
from charter.data_prep.records import Preference, Ranking, assistant
from charter.data_prep.shelf import Shelf
from charter.training.models.loading import ModelSpec
from charter.training.objectives import preference_loss
from charter.training.roles import Learner
from charter.training.settings import RewardSettings
from charter.training.stages.comparisons import Labelled, compare, split
from charter.training.stages.fitting import fit
from charter.training.stages.loop import Outcome, Workspace, encode_all
from charter.training.trainer import Trainer
from charter.training.tree.prefix_tree import Span

_CENTRING_ROWS = 64


def reward(preferences: Sequence[Preference | Ranking], settings: RewardSettings, workspace: Workspace) -> Outcome:
    model = workspace.models[settings.model]
    encode = partial(compare, span=partial(transcript, chat=model.chat), limit=min(settings.max_length, model.context))
    rows, outcome = encode_all(preferences, encode, settings.max_drop_share)
    train, held_out = split(rows, settings)

    spec = ModelSpec(model.path, "score", settings.trainer.dtype, settings.seed, settings.head_scale)
    scorer = Learner(workspace.trainers, "reward", spec, settings.trainer)
    learned, checked = (Shelf(own.row for own in part) for part in (train, held_out))
    fit(scorer, preference_loss, learned, checked, settings, workspace, outcome)

    # The held-out answers are the reference for centring, topped up from the training set if they are few.
    extra = random.Random(settings.seed).sample(train, min(len(train), max(0, _CENTRING_ROWS - len(held_out))))
    scores = np.concatenate(scorer.read([span for own in [*held_out, *extra] for span in own.row.spans]))
    offset = workspace.trainers.each(Trainer.shift_scores, scorer.name, float(scores.mean()))[0]
    workspace.export(scorer)

    outcome.counts.update(train=len(train), held_out=len(held_out))
    outcome.results |= _accuracy(held_out, scores) | {"score_std": float(scores.std()), "score_offset": offset}
    return outcome


def transcript(record: Preference | Ranking, place: int, chat: ChatFormat) -> Span:
    return Span.whole(chat.transcript([*record.messages, assistant(record.responses[place])]))


def _accuracy(rows: Sequence[Labelled], scores: np.ndarray) -> dict[str, Any]:
    """How often the model sides with the label, over each row's pairs. Labels of exactly 0.5 are left out."""
    hits, waiting = [], iter(scores.tolist())
    for labelled in rows:
        own = list(islice(waiting, len(labelled.row.spans)))
        if sides := [np.sign((own[a] - own[b]) * (p - 0.5)) for a, b, p in labelled.row.pairs if p != 0.5]:
            hits.append((labelled.tag, (1 + fmean(sides)) / 2))
    if not hits:
        return {}
    tags = sorted({tag for tag, _ in hits if tag})
    return {
        "accuracy": fmean(hit for _, hit in hits),
        "accuracy_by_tag": {name: fmean(hit for tag, hit in hits if tag == name) for name in tags},
    }
