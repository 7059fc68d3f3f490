"""A model's weights as a plain transformers model has them: streamed to rollout workers, or exported."""

import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from transformers import GenerationConfig, PreTrainedModel

from charter.data_prep.records import assistant, user
from charter.training.models.folder import ModelFolder

Gather = Callable[[list[nn.Parameter]], AbstractContextManager[object]]
"""Makes sharded parameters whole for the length of a `with` block. Every rank must enter it."""

Bucket = dict[str, np.ndarray]
"""Weights as raw bytes, which Ray passes through shared memory with no pickling."""

_BUCKET_BYTES = 2**27


def plain_weights(model: PreTrainedModel, gather: Gather, changed_only: bool = False) -> Iterator[tuple[str, Tensor]]:
    """CPU copies of the weights, one at a time, with any LoRA update merged in. Tied weights come once."""
    for name, parameter in model.named_parameters():
        if ".lora_" in name:
            continue
        owner, wrapped, leaf = name.rpartition(".base_layer.")
        layer = model.get_submodule(owner) if wrapped and leaf == "weight" else None
        if changed_only and layer is None and not parameter.requires_grad:
            continue
        with gather(list(layer.parameters()) if layer else [parameter]), torch.no_grad():
            weight = parameter + layer.get_delta_weight("default") if layer else parameter
            copy = weight.to("cpu", parameter.dtype, copy=True)
        yield name.replace(".base_layer.", "."), copy


def buckets(weights: Iterable[tuple[str, Tensor]]) -> Iterator[Bucket]:
    bucket: Bucket = {}
    for name, weight in weights:
        bucket[name] = weight.contiguous().view(torch.uint8).numpy()
        if sum(part.nbytes for part in bucket.values()) >= _BUCKET_BYTES:
            yield bucket
            bucket = {}
    if bucket:
        yield bucket


def unpack(bucket: Bucket, dtype: torch.dtype) -> dict[str, Tensor]:
    """Read-only views of the weights, under their names in the transformers model."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The given NumPy array is not writable")
        return {name: torch.from_numpy(raw).view(dtype) for name, raw in bucket.items()}


@torch.no_grad()
def load_bucket(model: PreTrainedModel, bucket: Bucket) -> None:
    for name, weight in unpack(bucket, model.dtype).items():
        model.get_parameter(name).copy_(weight)


def export(model: PreTrainedModel, weights: dict[str, Tensor], source: ModelFolder, folder: Path) -> None:
    """Write plain Hugging Face files, with the chat template and stop tokens that the model was trained on."""
    tokenizer = source.chat.tokenizer
    if model.can_generate():
        # Sampling settings tuned for the starting model are not carried over to a different one.
        model.generation_config = GenerationConfig(
            bos_token_id=tokenizer.bos_token_id,
            eos_token_id=source.stop_ids,
            pad_token_id=source.chat.end_of_turn if tokenizer.pad_token_id is None else tokenizer.pad_token_id,
        )
    else:
        # transformers scores the last token that is not padding, so padding must differ from a transcript's end.
        last = source.chat.transcript([user("?"), assistant(".")])[-1]
        candidates = [tokenizer.pad_token_id, *tokenizer.all_special_ids]
        model.config.pad_token_id = next((id for id in candidates if id not in (None, last)), None)
        tokenizer.pad_token_id = model.config.pad_token_id
    model.save_pretrained(folder, state_dict=weights, max_shard_size="5GB")
    tokenizer.save_pretrained(folder)
