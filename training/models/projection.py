"""Linear layers for decoding, where a few rows meet a large weight."""

import torch
from torch import Tensor, nn
from torch.nn import functional

_FEW_ROWS = range(4, 129)


def project(inputs: Tensor, weight: Tensor) -> Tensor:
    """inputs [..., in] times weight [out, in]. With few float32 rows, a CPU is faster with the weight on the left."""
    rows = inputs.flatten(0, -2)
    if weight.is_cpu and weight.dtype == torch.float32 and len(rows) in _FEW_ROWS and not torch.is_grad_enabled():
        return (weight @ rows.T).T.contiguous().unflatten(0, inputs.shape[:-1])
    return functional.linear(inputs, weight)


class _Projection(nn.Linear):
    def forward(self, input: Tensor) -> Tensor:
        return project(input, self.weight)


def tune_for_decoding(model: nn.Module) -> None:
    for module in model.modules():
        if type(module) is nn.Linear and module.bias is None:
            module.__class__ = _Projection
