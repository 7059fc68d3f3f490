"""Loading a stock transformers model as a policy or a scorer, with LoRA if asked."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from pickle import UnpicklingError
from typing import Literal

import torch
from safetensors import SafetensorError
from torch import nn
from transformers import AutoModelForCausalLM, AutoModelForSequenceClassification, PreTrainedModel
from transformers.utils import logging

from charter.data_prep.errors import CharterError
from charter.training.hardware import torch_dtype
from charter.training.models.folder import ModelFolder
from charter.training.models.weights import Gather
from charter.training.settings import Dtype, LoraSettings
from charter.training.tree.attention import IMPLEMENTATION


@dataclass(frozen=True)
class ModelSpec:
    path: Path
    head: Literal["vocabulary", "score"]
    dtype: Dtype | None = None
    seed: int = 0
    new_head_scale: float | None = None
    """How large to draw a score head that the folder lacks. With None, lacking one is an error."""
    dropout: bool = False
    """Whether to train with the dropout that its config has."""


def load_model(spec: ModelSpec, lora: LoraSettings | None = None, gather: Gather | None = None) -> PreTrainedModel:
    """The model with tree attention. It is on the CPU, unless ZeRO is sharding it as it loads."""
    model, missing = _from_pretrained(spec)
    torch.manual_seed(spec.seed)  # Only now, since loading draws more numbers under ZeRO-3 than without.
    if missing == {"score.weight"} and spec.new_head_scale is not None:
        width = model.config.hidden_size
        with gather([model.score.weight], changing=True) if gather else nullcontext(), torch.no_grad():
            model.score.weight.copy_(torch.randn(1, width) * spec.new_head_scale / (width + 1) ** 0.5)
    elif missing:
        hint = " It is not a trained reward model." if "score.weight" in missing else ""
        raise CharterError(f"{spec.path} lacks weights, such as '{min(missing)}'.{hint}")
    if lora:
        add_lora(model, lora)
    # Dropout goes by its rate and not by eval(), which would also switch gradient checkpointing off.
    for module in model.modules():
        if isinstance(module, nn.Dropout) and not spec.dropout:
            module.p = 0
    return model


@contextmanager
def without_lora(model: nn.Module) -> Iterator[None]:
    """The frozen base. The adapters still run, at a scale of 0, so that ZeRO-3 sees the calls that it expects."""
    from peft.tuners.lora import LoraLayer

    layers = [module for module in model.modules() if isinstance(module, LoraLayer)]
    for layer in layers:
        layer.set_scale("default", 0)
    try:
        yield
    finally:
        for layer in layers:
            layer.set_scale("default", 1)


def _from_pretrained(spec: ModelSpec) -> tuple[PreTrainedModel, set[str]]:
    folder = ModelFolder(spec.path)
    if spec.head == "vocabulary" and folder.is_reward_model:
        raise CharterError(f"{spec.path} is a reward model, and cannot write text.")
    if spec.head == "score":
        if folder.is_reward_model and folder.config.num_labels != 1:
            raise CharterError(f"{spec.path} has {folder.config.num_labels} outputs; a reward model has one.")
        folder.config.num_labels = 1
    logging.disable_progress_bar()
    logging.set_verbosity_error()  # Its report of missing weights is replaced by the check above.
    try:
        auto = AutoModelForCausalLM if spec.head == "vocabulary" else AutoModelForSequenceClassification
        model, info = auto.from_pretrained(
            spec.path,
            config=folder.config,
            dtype=torch_dtype(spec.dtype),
            attn_implementation=IMPLEMENTATION,
            trust_remote_code=False,
            output_loading_info=True,
        )
    except (OSError, SafetensorError) as error:
        raise CharterError(f"Cannot load the weights in {spec.path}: {error}") from None
    except UnpicklingError:
        raise CharterError(f"{spec.path} has a pickle that is not weights only, and could run code.") from None
    return model, set(info["missing_keys"])


def add_lora(model: PreTrainedModel, lora: LoraSettings) -> None:
    from peft import LoraConfig, inject_adapter_in_model

    config = LoraConfig(
        r=lora.rank,
        lora_alpha=lora.alpha,
        target_modules=lora.targets or "all-linear",
        exclude_modules=["score", "lm_head"],
        fan_in_fan_out=model.config.model_type == "gpt2",
    )
    try:
        inject_adapter_in_model(config, model)
    except ValueError as error:
        raise CharterError(f"trainer.lora.targets: {error}") from None
    if any(isinstance(getattr(module, "base_layer", None), nn.Embedding) for module in model.modules()):
        raise CharterError("trainer.lora.targets: name linear layers only, not embeddings.")
    if hasattr(model, "score"):
        model.score.requires_grad_(True)
