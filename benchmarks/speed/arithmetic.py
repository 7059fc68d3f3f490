"""How much of the machine's matmul rate a side of ours reaches."""

import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor, nn

from charter.training.models.networks import VocabularyHead
from charter.training.models.shape import read_shape
from charter.training.settings import Dtype

_SIZE = 2048


def matmul_rate(dtype: Dtype) -> float:
    """Operations a second, at best, on large square matrices."""
    matrix, seconds = torch.randn(_SIZE, _SIZE, dtype=getattr(torch, dtype)), []
    for _ in range(10):
        start = time.perf_counter()
        matrix @ matrix
        seconds.append(time.perf_counter() - start)
    return 2 * _SIZE**3 / min(seconds)


@contextmanager
def counting(model: Path) -> Iterator[Callable[[], float]]:
    """Counts 2 operations a weight for each token that is really computed, or 6 with a backward pass. Not attention."""
    shape, passes = read_shape(model), Counter[str]()

    def counted(name: str, method: Callable[..., Tensor], per_row: int) -> Callable[..., Tensor]:
        def call(self: nn.Module, given: Tensor, *rest: Any) -> Tensor:
            passes[name] += given.numel() // per_row * (6 if torch.is_grad_enabled() else 2)
            return method(self, given, *rest)

        return call

    with (
        patch.object(nn.Embedding, "forward", counted("body", nn.Embedding.forward, 1)),
        patch.object(VocabularyHead, "logits", counted("head", VocabularyHead.logits, shape.width)),
    ):
        yield (
            lambda: passes["body"] * shape.layers * shape.layer_parameters + passes["head"] * shape.embedding_parameters
        )
