"""Drawing tokens. Each row brings its own random number, so a draw does not depend on the rest of the batch."""

import torch
from torch import Tensor

_FIRST_CANDIDATES = 256


def draw(logprobs: Tensor, uniform: Tensor, top_p: float) -> tuple[Tensor, Tensor]:
    """logprobs [rows, vocabulary], uniform [rows] in [0, 1) -> tokens, and their log-probabilities as sampled."""
    probabilities, candidates = logprobs.exp(), None
    if top_p < 1:
        probabilities, candidates = _nucleus(probabilities, top_p)
    cumulative = probabilities.cumsum(-1)
    total = cumulative[:, -1:]
    # The first place where the running sum reaches a threshold in (0, total] never has probability 0.
    picks = torch.searchsorted(cumulative, (1 - uniform[:, None]).to(total) * total)
    if candidates is None:
        return picks[:, 0], logprobs.gather(1, picks)[:, 0]
    return candidates.gather(1, picks)[:, 0], (probabilities.gather(1, picks) / total).log()[:, 0]


def _nucleus(probabilities: Tensor, top_p: float) -> tuple[Tensor, Tensor]:
    """The likeliest tokens, with 0 for those past `top_p`. It sorts no more of the vocabulary than it must."""
    vocabulary = probabilities.shape[1]
    top, tokens = probabilities.topk(min(_FIRST_CANDIDATES, vocabulary))
    while top.shape[1] < vocabulary and top.sum(-1).min() < top_p:
        top, tokens = probabilities.topk(min(8 * top.shape[1], vocabulary))
    return top.masked_fill(top.cumsum(-1) - top >= top_p, 0), tokens
