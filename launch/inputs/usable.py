"""Whether Charter can use a recipe's models, as far as their small files say. Transformers is not imported."""

from collections.abc import Mapping

from charter.data_prep.errors import CharterError
from charter.data_prep.settings import DataStage
from charter.launch.inputs.hub import NO_WEIGHTS, FoundModel, has_weights
from charter.launch.recipe import Recipe
from charter.launch.recipe.audits import reward_models
from charter.launch.recipe.problems import Problems
from charter.training.models.config import check_family, is_reward_model, read_json
from charter.training.settings import PpoSettings
from charter.training.settings.workers import require_vllm

_TOKENIZER_FILES = ("tokenizer.json", "*.model", "vocab.*")


def vet_here(recipe: Recipe, models: Mapping[str, FoundModel], problems: Problems) -> dict[str, FoundModel]:
    """`vet_models`, for a recipe that will run in this Python. A job may have another than the one that submits it."""
    samples = any(isinstance(stage, DataStage | PpoSettings) for stage in recipe.stages.values())
    if samples and recipe.rollout.engine == "vllm":
        with problems.at():
            require_vllm()
    return vet_models(recipe, models, problems)


def vet_models(recipe: Recipe, models: Mapping[str, FoundModel], problems: Problems) -> dict[str, FoundModel]:
    """Returns those that pass."""
    usable = {}
    for name, model in models.items():
        with problems.at():
            _vet(name, model)
            if name in reward_models(recipe.stages) and not is_reward_model(model.folder):
                raise CharterError(f"reward_model: '{name}' is not a trained reward model.")
            usable[name] = model
    return usable


def _vet(name: str, model: FoundModel) -> None:
    config = read_json(model.folder / "config.json")
    if "model_type" not in config:
        raise CharterError(f"{name} is not a model that transformers can load: no config.json names its 'model_type'.")
    check_family(name, config)
    if not any(any(model.folder.glob(pattern)) for pattern in _TOKENIZER_FILES):
        raise CharterError(f"{name} has no tokenizer files.")
    if not model.bytes_to_download and not has_weights(model.folder):
        raise CharterError(f"{name} {NO_WEIGHTS}")
