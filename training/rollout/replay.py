"""Recording a step's kernels once, as a CUDA graph, so that later steps cost one launch."""

from collections.abc import Callable, Hashable
from functools import cache
from typing import Any

import torch
from torch import Tensor

Step = Callable[[Tensor], None]
"""It works in place, never waits for the device, and varies from call to call only by its argument's values."""


@cache
def _side_stream() -> torch.cuda.Stream:
    """One for the process, since cuBLAS keeps a workspace for each."""
    return torch.cuda.Stream()


class Replay:
    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._memory: Any = None
        self._recorded: dict[Hashable, tuple[Tensor, Callable[[], None]]] = {}

    def run(self, shape: Hashable, step: Step, inputs: Tensor) -> None:
        if shape in self._recorded:
            held, replay = self._recorded[shape]
            held.copy_(inputs)
            replay()
        else:
            held = inputs.to(self._device, copy=True)
            self._recorded[shape] = held, self._run_and_record(step, held)

    def _run_and_record(self, step: Step, inputs: Tensor) -> Callable[[], None]:
        """Recording runs nothing. The real run before it, on the same stream, lets libraries set themselves up."""
        graph = torch.cuda.CUDAGraph()
        (stream := _side_stream()).wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            step(inputs)
        # This first waits for the whole device. A step leaves nothing in its working memory, so graphs can share that.
        with torch.cuda.graph(graph, self._memory, stream, capture_error_mode="thread_local"):
            step(inputs)
        self._memory = graph.pool()
        return graph.replay
