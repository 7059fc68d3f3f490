"""A model's weights as a plain transformers model has them: streamed to rollout workers, or exported."""

import json
import warnings
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Protocol

import numpy as np
import torch
from safetensors.torch import save_file
from torch import Tensor, nn
from transformers import GenerationConfig, PreTrainedModel
from transformers.core_model_loading import revert_weight_conversion

from charter.data_prep.records import assistant, user
from charter.training import defaults
from charter.training.models.folder import ModelFolder

Bucket = dict[str, np.ndarray]
"""Weights as raw bytes, which Ray passes through shared memory with no pickling."""


class Gather(Protocol):
    def __call__(self, parameters: list[nn.Parameter], changing: bool = False) -> AbstractContextManager[object]:
        """Makes sharded parameters whole for the length of a `with` block. Every rank must enter it."""


def plain_weights(model: PreTrainedModel, gather: Gather, changed_only: bool = False) -> Iterator[tuple[str, Tensor]]:
    """Copies of the weights, one at a time, with any LoRA update merged in. Tied weights come once."""
    for name, parameter in model.named_parameters():
        if ".lora_" in name:
            continue
        owner, wrapped, leaf = name.rpartition(".base_layer.")
        layer = model.get_submodule(owner) if wrapped and leaf == "weight" else None
        if changed_only and layer is None and not parameter.requires_grad:
            continue
        with gather(list(layer.parameters()) if layer else [parameter]), torch.no_grad():
            weight = parameter + layer.get_delta_weight("default") if layer else parameter
            copy = weight.to(parameter.dtype, copy=True).contiguous()
        yield name.replace(".base_layer.", "."), copy


def grouped(weights: Iterable[tuple[str, Tensor]], size: int) -> Iterator[dict[str, Tensor]]:
    """Groups of about `size` bytes. Each is emptied when the next is asked for, so that only one takes memory."""
    group: dict[str, Tensor] = {}
    for name, weight in weights:
        group[name] = weight
        if sum(part.nbytes for part in group.values()) >= size:
            yield group
            group.clear()
    if group:
        yield group


def pack(group: dict[str, Tensor]) -> Bucket:
    return {name: weight.cpu().view(torch.uint8).numpy() for name, weight in group.items()}


def unpack(bucket: Bucket, dtype: torch.dtype) -> dict[str, Tensor]:
    """Read-only views of the weights, under their names in the transformers model."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The given NumPy array is not writable")
        return {name: torch.from_numpy(raw).view(dtype) for name, raw in bucket.items()}


def export(model: PreTrainedModel, weights: Iterable[tuple[str, Tensor]], source: ModelFolder, folder: Path) -> None:
    """Write plain Hugging Face files, with the chat template and stop tokens that the model was trained on."""
    tokenizer = source.chat.tokenizer
    if model.can_generate():
        # Sampling settings tuned for the starting model are not carried over to a different one.
        GenerationConfig(
            bos_token_id=tokenizer.bos_token_id,
            eos_token_id=source.stop_ids,
            pad_token_id=source.chat.end_of_turn if tokenizer.pad_token_id is None else tokenizer.pad_token_id,
        ).save_pretrained(folder)
    else:
        # transformers scores the last token that is not padding, so padding must differ from a transcript's end.
        last = source.chat.transcript([user("?"), assistant(".")])[-1]
        candidates = [tokenizer.pad_token_id, *tokenizer.all_special_ids]
        model.config.pad_token_id = next((id for id in candidates if id not in (None, last)), None)
        tokenizer.pad_token_id = model.config.pad_token_id
    model.config.architectures, model.config.dtype = [type(model).__name__], model.dtype
    model.config.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    write_weights(model, weights, folder)


def write_weights(model: PreTrainedModel, weights: Iterable[tuple[str, Tensor]], folder: Path) -> None:
    """A file at a time, where `save_pretrained` would need the whole model in memory."""
    files: dict[Path, list[str]] = {}
    size = 0
    for group in grouped(((name, weight.cpu()) for name, weight in weights), defaults.EXPORT_FILE_BYTES):
        size += sum(weight.nbytes for weight in group.values())
        stored, path = revert_weight_conversion(model, group), folder / f"part-{len(files)}"
        save_file(stored, path, metadata={"format": "pt"})
        files[path] = list(stored)
        stored.clear()
    places: dict[str, str] = {}
    for number, (path, names) in enumerate(files.items(), 1):
        numbered = f"-{number:05}-of-{len(files):05}" if len(files) > 1 else ""
        places |= dict.fromkeys(names, path.rename(folder / f"model{numbered}.safetensors").name)
    if len(files) > 1:
        index = {"metadata": {"total_size": size}, "weight_map": places}
        (folder / "model.safetensors.index.json").write_text(json.dumps(index, indent=2) + "\n")
