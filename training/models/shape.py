"""A model's dimensions, which are enough to size a run with no weights and no torch."""

import json
from pathlib import Path
from typing import Any

from pydantic import PositiveInt, ValidationError

from charter.data_prep.errors import CharterError
from charter.data_prep.settings import Settings

_CONFIG_KEYS = {
    "layers": ("num_hidden_layers", "n_layer"),
    "width": ("hidden_size", "n_embd"),
    "heads": ("num_attention_heads", "n_head"),
    "kv_heads": ("num_key_value_heads",),
    "head_size": ("head_dim",),
    "feed_forward": ("intermediate_size", "n_inner"),
    "vocabulary": ("vocab_size",),
    "context": ("max_position_embeddings", "n_positions"),
    "tied": ("tie_word_embeddings",),
}


class ModelShape(Settings):
    layers: PositiveInt
    width: PositiveInt
    heads: PositiveInt
    kv_heads: PositiveInt | None = None
    head_size: PositiveInt | None = None
    feed_forward: PositiveInt | None = None
    vocabulary: PositiveInt
    context: PositiveInt = 4096
    tied: bool = False
    gated: bool = True
    """Whether the feed-forward block has three matrices, as Llama's has, or two."""

    @property
    def query_width(self) -> int:
        return self.heads * (self.head_size or self.width // self.heads)

    @property
    def kv_width(self) -> int:
        return self.query_width // self.heads * (self.kv_heads or self.heads)

    @property
    def inner_width(self) -> int:
        return self.feed_forward or 4 * self.width

    @property
    def layer_parameters(self) -> int:
        return self.width * (2 * self.query_width + 2 * self.kv_width + (2 + self.gated) * self.inner_width)

    @property
    def parameters(self) -> int:
        """Without norms, biases and learned positions, which are under 1%."""
        return self.layers * self.layer_parameters + (2 - self.tied) * self.vocabulary * self.width


def read_shape(folder: Path) -> ModelShape:
    path = folder / "config.json"
    try:
        config = json.loads(path.read_bytes())
        family = config.get("model_type")
        found: dict[str, Any] = {"tied": family in ("gemma", "gpt2"), "gated": family not in ("gpt2", "gpt_neox")}
        found |= {name: config[k] for name, keys in _CONFIG_KEYS.items() for k in keys if config.get(k) is not None}
        return ModelShape(**found)
    except (OSError, json.JSONDecodeError, ValidationError):
        raise CharterError(f"{path} does not give a transformer's dimensions.") from None
