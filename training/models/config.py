"""What a model's files of settings say, read without torch or transformers."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from charter.data_prep.errors import CharterError

# Tree attention replaces a model's own attention and masks, and logits are taken straight from its output
# embedding. That is exact for these families, each of which is tested against the stock model.
FAMILIES = ("gemma", "gpt2", "gpt_neox", "llama", "mistral", "olmo2", "qwen2", "qwen3")
_STATIC_ROPE = ("default", "linear", "llama3", "yarn")


def check_family(name: str | Path, config: Mapping[str, Any]) -> None:
    """Refuse a model that a prefix tree cannot compute exactly."""
    if config["model_type"] not in FAMILIES:
        raise CharterError(
            f"{name} is a '{config['model_type']}' model. Charter computes these families exactly, "
            f"and refuses others: {', '.join(FAMILIES)}."
        )
    rope = config.get("rope_scaling") or config.get("rope_parameters") or {}
    if (scaling := rope.get("rope_type", rope.get("type", "default"))) not in _STATIC_ROPE:
        raise CharterError(f"{name} uses '{scaling}' rotary scaling, under which prefixes cannot be shared.")


def is_reward_model(folder: Path) -> bool:
    architectures = read_json(folder / "config.json").get("architectures") or []
    return any(name.endswith("ForSequenceClassification") for name in architectures)


def read_json(path: Path) -> dict[str, Any]:
    """One of a model's files of settings, or nothing if it lacks that one."""
    try:
        content = json.loads(path.read_bytes()) if path.exists() else {}
    except (OSError, ValueError) as error:
        raise CharterError(f"Cannot read {path}: {error}") from None
    if not isinstance(content, dict):
        raise CharterError(f"{path} is not a JSON object.")
    return content
