"""Whether Charter can use a recipe's models, as far as their small files say. Transformers is not imported."""

import json
from collections.abc import Mapping
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from charter.data_prep.errors import CharterError
from charter.data_prep.settings import DataStage
from charter.launch.hub import NO_WEIGHTS, FoundModel, has_weights
from charter.launch.problems import Problems
from charter.launch.recipe import Recipe
from charter.training.settings import PpoSettings

FAMILIES = ("gemma", "gpt2", "gpt_neox", "llama", "mistral", "olmo2", "qwen2", "qwen3")
STATIC_ROPE = ("default", "linear", "llama3", "yarn")
_TOKENIZER_FILES = ("tokenizer.json", "*.model", "vocab.*")


def vet_models(recipe: Recipe, models: Mapping[str, FoundModel], problems: Problems) -> list[str]:
    """Returns the names of those that pass."""
    samples = any(isinstance(stage, DataStage | PpoSettings) for stage in recipe.stages.values())
    if samples and recipe.rollout.engine == "vllm" and find_spec("vllm") is None:
        problems.add("rollout.engine=vllm needs vLLM. Install Charter's 'vllm' extra, as docs/vllm.md says.")
    scorers = {stage.models().get("reward_model.model") for stage in recipe.stages.values()}
    usable = []
    for name, model in models.items():
        with problems.at():
            _vet(name, model)
            if name in scorers and not is_reward_model(model.folder):
                raise CharterError(f"reward_model: '{name}' is not a trained reward model.")
            usable.append(name)
    return usable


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


def _vet(name: str, model: FoundModel) -> None:
    config = read_json(model.folder / "config.json")
    if "model_type" not in config:
        raise CharterError(f"{name} is not a model that transformers can load: no config.json names its 'model_type'.")
    if config["model_type"] not in FAMILIES:
        raise CharterError(
            f"{name} is a '{config['model_type']}' model. Charter computes these families exactly, "
            f"and refuses others: {', '.join(FAMILIES)}."
        )
    rope = config.get("rope_scaling") or config.get("rope_parameters") or {}
    if (scaling := rope.get("rope_type", rope.get("type", "default"))) not in STATIC_ROPE:
        raise CharterError(f"{name} uses '{scaling}' rotary scaling, under which prefixes cannot be shared.")
    if not any(any(model.folder.glob(pattern)) for pattern in _TOKENIZER_FILES):
        raise CharterError(f"{name} has no tokenizer files.")
    if not model.bytes_to_download and not has_weights(model.folder):
        raise CharterError(f"{name} {NO_WEIGHTS}")
