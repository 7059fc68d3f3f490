"""Rows for each loss, and the same losses written the plain way: the stock model on a padded batch."""

import random

import numpy as np
import torch
from torch.nn.functional import logsigmoid
from torch.nn.utils.rnn import pad_sequence

from charter.training.objectives import (
    Comparison,
    Demonstration,
    Experience,
    PolicyLoss,
    ValueLoss,
    imitation_loss,
    preference_loss,
)
from charter.training.tree.prefix_tree import Span

OBJECTIVES = {
    "imitation": imitation_loss,
    "preference": preference_loss,
    "policy": PolicyLoss(clip=0.2, temperature=0.7),
    "value": ValueLoss(clip=0.2, coefficient=0.1),
}
HEADS = {"imitation": "vocabulary", "preference": "score", "policy": "vocabulary", "value": "score"}


def make_rows(loss, count=8):
    """Very uneven lengths, on two prompts that share their start. The end token, 1, also stands mid-sequence."""
    rng, normal = random.Random(0), np.random.default_rng(0).normal

    def tokens(length):
        return [*(rng.randrange(4, 300) for _ in range(length - 1)), 1]

    start = tokens(4)
    prompts = [start + tokens(3), start + tokens(11)]
    rows = []
    for index, length in enumerate([150, 1, 2, 40, 3, 9, 5, 21][:count]):
        prompt, answer = prompts[index % 2], tokens(length)
        if loss == "imitation":
            later = [Span.answer(prompt + answer + tokens(2), tokens(3))] if index % 3 == 0 else []
            rows.append(Demonstration([Span.answer(prompt, answer), *later]))
        elif loss == "preference":
            rows.append(
                Comparison((Span.whole(prompt + answer), Span.whole(prompt + tokens(4))), [(0, 1, rng.random())])
            )
        else:
            arrays = normal(-6.5, 1, length), normal(0, 1, length), normal(0, 1, length), normal(0, 1, length), None
            rows.append(Experience((Span.answer(prompt, answer),), *arrays))
    return rows


def plain_loss(loss, model, rows):
    spans = [span for row in rows for span in row.spans]
    ids = pad_sequence([torch.tensor(list(span.tokens)) for span in spans], batch_first=True)
    lengths = torch.tensor([len(span.tokens) for span in spans])[:, None]
    places = torch.arange(ids.shape[1])
    attended = places < lengths
    read = attended & (places >= lengths - torch.tensor([span.reads for span in spans])[:, None])

    def joined(name):
        return torch.tensor(np.concatenate([getattr(row, name) for row in rows]), dtype=torch.float32)

    if HEADS[loss] == "score":
        values = model.score(model.base_model(ids, attention_mask=attended.long())[0])[..., 0][read]
        if loss == "preference":
            margin, p = values[0::2] - values[1::2], torch.tensor([row.pairs[0][2] for row in rows])
            return (-p * logsigmoid(margin) - (1 - p) * logsigmoid(-margin)).mean()
        clipped = joined("values") + (values - joined("values")).clamp(-0.2, 0.2)
        return 0.05 * torch.max((values - joined("returns")) ** 2, (clipped - joined("returns")) ** 2).mean()

    logits = model(ids, attention_mask=attended.long()).logits[read]
    targets = torch.tensor([token for span in spans for token in span.targets])
    if loss == "imitation":
        return torch.nn.functional.cross_entropy(logits, targets)
    ratio = (torch.distributions.Categorical(logits=logits / 0.7).log_prob(targets) - joined("logprobs")).exp()
    return -torch.min(ratio * joined("advantages"), ratio.clamp(0.8, 1.2) * joined("advantages")).mean()
