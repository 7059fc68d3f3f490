"""Reading a DeepSpeed checkpoint a parameter at a time, whatever ranks and ZeRO stage wrote it.

DeepSpeed's own universal checkpoints need a converted copy on disk, and do not cover stage 0.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

MOMENTS = ("exp_avg", "exp_avg_sq")
MASTER = "master"

State = dict[str, Tensor]
"""The optimiser's state for one tensor, with its float32 weights under MASTER."""
Piece = tuple[str, State, slice]
"""A parameter's name, and where its next elements are."""


class SavedOptimizer:
    """The files are memory-mapped, so a rank reads only its own share."""

    def __init__(self, folder: Path, names: Sequence[str]) -> None:
        """`names` are the trained parameters, in the optimiser's order."""
        model = _load(min(folder.glob("*model_states.pt")))
        paths = sorted(folder.glob("*optim_states.pt"), key=lambda path: int(re.findall(r"_rank_(\d+)", path.name)[0]))
        ranks = [_load(path)["optimizer_state_dict"] for path in paths]
        self._pieces: dict[str, list[Tensor]] = defaultdict(list)
        for name, state, part in _sharded(model, ranks) if ranks else _whole(model, names):
            self.steps = float(state["step"])
            for key in (MASTER, *MOMENTS):
                self._pieces[f"{name}/{key}"].append(state[key].detach().flatten()[part])

    def read(self, name: str, key: str, start: int, size: int) -> Tensor:
        """[size] from a parameter's flattened MASTER or one of its MOMENTS. Past its end there are zeros."""
        parts, offset = [], 0
        for piece in self._pieces[f"{name}/{key}"]:
            parts.append(piece[max(0, start - offset) : max(0, start + size - offset)])
            offset += len(piece)
        return functional.pad(joined := torch.cat(parts), (0, size - len(joined)))


def _load(path: Path) -> dict[str, Any]:
    return torch.load(path, map_location="cpu", mmap=True, weights_only=False)


def _states(masters: Sequence[Tensor], optimizer: dict[str, Any]) -> list[State]:
    counted = {"step": optimizer["param_groups"][0].get("step")}  # LAMB's count. AdamW's is in each state.
    return [counted | optimizer["state"][index] | {MASTER: master} for index, master in enumerate(masters)]


def _whole(model: dict[str, Any], names: Sequence[str]) -> Iterator[Piece]:
    """Stage 0. In float32 the model's own weights are the masters."""
    saved = model["optimizer"]
    if "fp32_groups" in saved:
        states = _states([master for group in saved["fp32_groups"] for master in group], saved["optimizer_state_dict"])
    else:
        states = _states([model["module"][name] for name in names], saved)
    return ((name, state, slice(None)) for name, state in zip(names, states, strict=True))


def _sharded(model: dict[str, Any], ranks: list[dict[str, Any]]) -> Iterator[Piece]:
    for rank in ranks:
        if "param_slice_mappings" in rank:  # Stages 1 and 2 cut each group of parameters, joined end to end.
            states = _states(rank["single_partition_of_fp32_groups"], rank["base_optimizer_state"])
            for state, places in zip(states, rank["param_slice_mappings"], strict=True):
                yield from ((name, state, slice(at.start, at.start + at.numel)) for name, at in places.items())
            continue
        # Stage 3 cuts every parameter into equal pieces, padding the last, and joins a rank's pieces in blocks.
        blocks, start = iter(_states(rank["fp32_flat_groups"], rank["optimizer_state_dict"])), 0
        state = next(blocks)
        for name, shape in (item for group in model["param_shapes"] for item in group.items()):
            if start == len(state[MASTER]):
                state, start = next(blocks), 0
            yield name, state, slice(start, start := start - (-shape.numel() // len(ranks)))
