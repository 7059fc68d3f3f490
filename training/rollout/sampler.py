"""Drawing tokens. Each row brings its own random number, so a draw does not depend on the rest of the batch."""

import torch
from torch import Tensor
from torch.nn import functional

_FIRST_CANDIDATES = _BLOCK = 256


def draw(logits: Tensor, uniform: Tensor, top_p: float) -> tuple[Tensor, Tensor]:
    """logits [rows, vocabulary], uniform [rows] in [0, 1) -> tokens, and their log-probabilities as sampled."""
    probabilities, candidates = logits.softmax(-1), None
    if top_p < 1:
        probabilities, candidates = _nucleus(probabilities, top_p)
    picks = _pick(probabilities, 1 - uniform[:, None].to(probabilities.device))
    if candidates is None:
        return picks[:, 0], probabilities.gather(1, picks)[:, 0].log()
    return candidates.gather(1, picks)[:, 0], (probabilities.gather(1, picks)[:, 0] / probabilities.sum(-1)).log()


def _pick(weights: Tensor, share: Tensor) -> Tensor:
    """weights [rows, n], share [rows, 1] in (0, 1] -> [rows, 1]: where the running sum first reaches that share of all.

    A running sum cannot be vectorised, so it finds the block first and then the place in it. Neither can weigh 0.
    """
    if spare := -weights.shape[1] % _BLOCK:
        weights = functional.pad(weights, (0, spare))
    blocks = weights.unflatten(1, (-1, _BLOCK))
    ends = functional.pad(blocks.sum(-1).double().cumsum(-1), (1, 0))
    block = torch.searchsorted(ends, target := share * ends[:, -1:])
    before, after = ends.gather(1, block - 1), ends.gather(1, block)
    within = blocks[torch.arange(len(blocks), device=block.device), block[:, 0] - 1].double().cumsum(-1)
    return (block - 1) * _BLOCK + torch.searchsorted(within, (target - before) / (after - before) * within[:, -1:])


def _nucleus(probabilities: Tensor, top_p: float) -> tuple[Tensor, Tensor]:
    """The likeliest tokens, with 0 for those past `top_p`. It sorts no more of the vocabulary than it must."""
    vocabulary = probabilities.shape[1]
    top, tokens = probabilities.topk(min(_FIRST_CANDIDATES, vocabulary))
    while top.shape[1] < vocabulary and top.sum(-1).min() < top_p:
        top, tokens = probabilities.topk(min(8 * top.shape[1], vocabulary))
    return top.masked_fill(top.cumsum(-1) - top >= top_p, 0), tokens
