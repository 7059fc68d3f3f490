"""Tree attention on a GPU: FlexAttention, which skips the blocks that no query sees and builds no mask."""

from collections.abc import Callable
from functools import cache

import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.attention.flex_attention import BlockMask, flex_attention

from charter.training.tree.ancestry import Ancestry, Keys, Queries

LEAST_HEAD_SIZE = 16
_BLOCK = 128
_COMPILATIONS = 64
"""Each model needs a few. Past torch's own limit of 8, it would quietly compute every score."""


@cache
def _kernel() -> Callable[..., Tensor]:
    torch._dynamo.config.recompile_limit = max(torch._dynamo.config.recompile_limit, _COMPILATIONS)
    return torch.compile(flex_attention)


class Blocks:
    """Queries and keys are padded to whole blocks. Spare queries repeat the last one, and spare keys are on no path."""

    def __init__(self, ancestry: Ancestry, window: int | None, device: torch.device) -> None:
        self._spare = -len(ancestry.positions) % _BLOCK
        spare_keys = (0, -len(ancestry.nodes) % _BLOCK)
        self._nodes = functional.pad(ancestry.nodes, spare_keys, value=int(ancestry.nodes[0])).to(device)
        keys = Keys(*(functional.pad(own, spare_keys, value=-1).to(device) for own in ancestry.keys))
        queries = Queries(
            *(torch.cat([own, own[-1:].expand(self._spare)]).to(device) for own in ancestry.queries(window))
        )
        least, greatest = queries.bounds(_BLOCK)
        whole = keys.seen(greatest, least).unflatten(1, (-1, _BLOCK)).all(2)
        partly = keys.seen(least, greatest).unflatten(1, (-1, _BLOCK)).any(2) & ~whole
        (path, oldest, newest), (first, last, depth) = queries, keys

        def sees(batch: Tensor, head: Tensor, query: Tensor, key: Tensor) -> Tensor:
            own = Queries(path[query], oldest[query], newest[query])
            return Keys(first[key], last[key], depth[key]).seen(own, own)

        self.mask = BlockMask.from_kv_blocks(*_listed(partly), *_listed(whole), BLOCK_SIZE=_BLOCK, mask_mod=sees)

    def __call__(self, query: Tensor, key: Tensor, value: Tensor, scale: float) -> Tensor:
        padded = functional.pad(query.flatten(0, 1), (0, 0, 0, self._spare)).contiguous()
        key, value = (states.index_select(1, self._nodes)[None] for states in (key, value))
        output = _kernel()(padded[None], key, value, block_mask=self.mask, scale=scale, enable_gqa=True)
        return output[0, :, : query.shape[2]].unflatten(0, query.shape[:2])


def _listed(blocks: Tensor) -> tuple[Tensor, Tensor]:
    """[query blocks, key blocks] -> how many each row has, and their numbers followed by the others'."""
    marks = blocks[None, None].int()
    return marks.sum(-1).int(), marks.argsort(dim=-1, descending=True, stable=True).int()
