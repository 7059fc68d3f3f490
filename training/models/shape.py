"""A model's dimensions, which are enough to size a run with no weights and no torch."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import PositiveInt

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
    def state_shape(self) -> tuple[int, int, int]:
        """Of a token's keys, or its values: (layers, key-value heads, head size)."""
        return self.layers, self.kv_heads or self.heads, self.head_size or self.width // self.heads

    @property
    def query_width(self) -> int:
        _, _, size = self.state_shape
        return self.heads * size

    @property
    def kv_width(self) -> int:
        _, heads, size = self.state_shape
        return heads * size

    @property
    def inner_width(self) -> int:
        return self.feed_forward or 4 * self.width

    @property
    def far_sides(self) -> dict[str, int]:
        """A layer's matrices, under Llama's names. One side of each is `width`, and this is the other."""
        attention = dict.fromkeys(("q_proj", "o_proj"), self.query_width)
        attention |= dict.fromkeys(("k_proj", "v_proj"), self.kv_width)
        return attention | dict.fromkeys(("up_proj", "down_proj", "gate_proj")[: 2 + self.gated], self.inner_width)

    @property
    def layer_parameters(self) -> int:
        return self.width * sum(self.far_sides.values())

    @property
    def embedding_parameters(self) -> int:
        return self.vocabulary * self.width

    @property
    def parameters(self) -> int:
        """Without norms, biases and learned positions, which are under 1%."""
        return self.layers * self.layer_parameters + (2 - self.tied) * self.embedding_parameters

    def adapter_parameters(self, rank: int, targets: list[str] | None) -> int:
        """What LoRA adds. Targets with other names than Llama's are counted as every matrix, which is the most."""
        sides = self.far_sides
        names = targets if targets and set(targets) <= set(sides) else sides
        return self.layers * rank * sum(self.width + sides[name] for name in set(names))


def shape_of(config: Mapping[str, Any]) -> ModelShape:
    family = config.get("model_type")
    found: dict[str, Any] = {"tied": family in ("gemma", "gpt2"), "gated": family not in ("gpt2", "gpt_neox")}
    found |= {name: config[k] for name, keys in _CONFIG_KEYS.items() for k in keys if config.get(k) is not None}
    return ModelShape(**found)


def read_shape(folder: Path) -> ModelShape:
    path = folder / "config.json"
    try:
        return shape_of(json.loads(path.read_bytes()))
    except (OSError, ValueError, AttributeError):  # Unreadable, not JSON or short of a key, or not a mapping.
        raise CharterError(f"{path} does not give a transformer's dimensions.") from None
