"""How much of the machine's matmul rate a side of ours reaches."""

import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest.mock import patch

import torch

from benchmarks.speed.task import Task
from charter.training import hardware
from charter.training.models.networks import VocabularyHead
from charter.training.models.shape import read_shape
from charter.training.rollout.decoding import DecodeBatch
from charter.training.settings import Dtype
from charter.training.tree.attention import TreeAttention


def matmul_rate(dtype: Dtype) -> float:
    """Operations a second, at best, on large square matrices."""
    size, seconds = 16384 if hardware.gpus() else 2048, []
    matrix = torch.randn(size, size, dtype=getattr(torch, dtype), device=hardware.device())
    for _ in range(10):
        start = time.perf_counter()
        (matrix @ matrix)[0, 0].item()
        seconds.append(time.perf_counter() - start)
    return 2 * size**3 / min(seconds)


@contextmanager
def counting(task: Task) -> Iterator[Callable[[], float]]:
    """Counts 2 operations a weight for each token of a pass: 6 with a backward pass, or 4 under LoRA.

    Attention, spare rows and what a backward pass recomputes are not counted.
    """
    shape, counts = read_shape(task.model), Counter[str]()
    body, head = shape.layers * shape.layer_parameters, shape.embedding_parameters
    passes: dict[tuple[type, str], Callable[[Any], int]] = {
        (TreeAttention, "__init__"): lambda branches: body * sum(len(own.path) - own.start for own in branches),
        (VocabularyHead, "forward"): lambda hidden: head * len(hidden),
        (DecodeBatch, "advance"): lambda tokens: (body + head) * len(tokens),
    }

    def counted(method: Callable[..., Any], weights: Callable[[Any], int]) -> Callable[..., Any]:
        def call(self: object, given: Any, *rest: Any) -> Any:
            counts["operations"] += weights(given) * (6 - 2 * task.lora if torch.is_grad_enabled() else 2)
            return method(self, given, *rest)

        return call

    with ExitStack() as stack:
        for (owner, name), weights in passes.items():
            stack.enter_context(patch.object(owner, name, counted(getattr(owner, name), weights)))
        yield counts.total
