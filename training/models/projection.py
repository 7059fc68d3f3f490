"""Linear layers for decoding, where a few rows meet a large weight."""

import torch
from torch import Tensor, nn
from torch.nn import functional
from transformers import PreTrainedModel

from charter.training import hardware

_FEW_ROWS, _USUAL_ROWS = range(4, 129), 64


def project(inputs: Tensor, weight: Tensor) -> Tensor:
    """inputs [..., in] times weight [out, in]. With few float32 rows, a CPU is faster with the weight on the left."""
    rows = inputs.flatten(0, -2)
    if weight.is_cpu and weight.dtype == torch.float32 and len(rows) in _FEW_ROWS and not torch.is_grad_enabled():
        return (weight @ rows.T).T.contiguous().unflatten(0, inputs.shape[:-1])
    return functional.linear(inputs, weight)


class _Projection(nn.Linear):
    def forward(self, input: Tensor) -> Tensor:
        return project(input, self.weight)


class Packed(nn.Module):
    """A linear layer with no bias, whose weight is kept only in the layout that oneDNN multiplies by.

    A plain one is laid out so at every call, which for a few rows takes as long as the product.
    """

    def __init__(self, weight: Tensor) -> None:
        super().__init__()
        self.load(weight)

    def load(self, weight: Tensor) -> None:
        self._packed = torch.ops.mkldnn._reorder_linear_weight(weight, _USUAL_ROWS)

    def forward(self, input: Tensor) -> Tensor:
        return torch.ops.mkldnn._linear_pointwise(input, self._packed, None, "none", [], "")


def tune_for_decoding(model: PreTrainedModel) -> None:
    """Afterwards the model serves for inference only, and takes new weights through `load_weight`."""
    packs = model.dtype == torch.bfloat16 and not hardware.gpus() and hardware.default_dtype() == "bfloat16"
    for name, module in list(model.named_modules()):
        if type(module) is nn.Linear and module.bias is None:
            if packs:
                model.set_submodule(name, Packed(module.weight))
            else:
                module.__class__ = _Projection
    # Weights are mapped from their file. While one is, the pages that packing read stay resident too.
    for parameter in model.parameters() if packs else ():
        parameter.data = parameter.data.clone()


@torch.no_grad()
def load_weight(model: PreTrainedModel, name: str, weight: Tensor) -> None:
    owner, head = model.get_submodule(name.rpartition(".")[0]), model.get_output_embeddings()
    if isinstance(owner, Packed):
        owner.load(weight)
        return
    model.get_parameter(name).copy_(weight)
    if owner is model.get_input_embeddings() and isinstance(head, Packed) and model.config.tie_word_embeddings:
        head.load(weight)
