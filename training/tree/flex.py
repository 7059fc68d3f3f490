"""Tree attention on a GPU: FlexAttention, which skips the blocks that no query sees and builds no mask."""

import logging
import os
import shutil
from collections.abc import Callable
from functools import cache

import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.attention.flex_attention import BlockMask, flex_attention
from torch.utils._triton import has_triton

from charter.training.tree.ancestry import Ancestry, Keys, Queries

_ROOMY_GPUS = {(8, 0), (9, 0), (10, 0), (10, 3)}
"""Compute capabilities with enough shared memory for torch's kernels on heads of over 128."""
_BLOCK = 128
_COMPILATIONS = 64
"""Each model needs a few, and torch's own limit is 8."""

log = logging.getLogger(__name__)


@cache
def serves(head_size: int) -> bool:
    """Whether torch can compile it for this GPU. Triton builds its launchers with a C compiler."""
    if not (has_triton() and any(map(shutil.which, (os.environ.get("CC", "gcc"), "clang")))):
        log.warning("Attention is slow here, because FlexAttention needs Triton and a C compiler.")
        return False
    return 16 <= head_size <= (256 if torch.cuda.get_device_capability() in _ROOMY_GPUS else 128)


@cache
def _kernel() -> Callable[..., Tensor]:
    torch._dynamo.config.recompile_limit = max(torch._dynamo.config.recompile_limit, _COMPILATIONS)
    return torch.compile(flex_attention, fullgraph=True)


class Blocks:
    """Queries and keys are padded to whole blocks. Spare keys are on no path."""

    def __init__(self, ancestry: Ancestry, window: int | None, device: torch.device) -> None:
        self._spare = -len(ancestry.positions) % _BLOCK
        spare_keys = (0, -len(ancestry.nodes) % _BLOCK)
        self._nodes = functional.pad(ancestry.nodes, spare_keys, value=int(ancestry.nodes[0])).to(device)
        keys = Keys(*(functional.pad(own, spare_keys, value=-1).to(device) for own in ancestry.keys))
        queries = Queries(*(own.to(device) for own in ancestry.queries(window).padded(_BLOCK)))
        least, greatest = queries.bounds(_BLOCK)
        whole = keys.seen(greatest, least).unflatten(1, (-1, _BLOCK)).all(2)
        partly = keys.seen(least, greatest).unflatten(1, (-1, _BLOCK)).any(2) & ~whole
        (path, oldest, newest), (first, last, depth) = queries, keys

        def sees(batch: Tensor, head: Tensor, query: Tensor, key: Tensor) -> Tensor:
            own = Queries(path[query], oldest[query], newest[query])
            return Keys(first[key], last[key], depth[key]).seen(own, own)

        self.mask = BlockMask.from_kv_blocks(*_listed(partly), *_listed(whole), BLOCK_SIZE=_BLOCK, mask_mod=sees)

    def __call__(self, query: Tensor, key: Tensor, value: Tensor, scale: float) -> Tensor:
        padded = functional.pad(query.flatten(0, 1).transpose(0, 1), (0, 0, 0, 0, 0, self._spare)).transpose(0, 1)
        key, value = (states.index_select(1, self._nodes)[None] for states in (key, value))
        output = _kernel()(padded[None], key, value, block_mask=self.mask, scale=scale, enable_gqa=True)
        return output[0, :, : query.shape[2]].unflatten(0, query.shape[:2])


def _listed(blocks: Tensor) -> tuple[Tensor, Tensor]:
    """[query blocks, key blocks] -> how many each row has, and their numbers followed by the others'."""
    marks = blocks[None, None].int()
    return marks.sum(-1).int(), marks.argsort(dim=-1, descending=True, stable=True).int()
