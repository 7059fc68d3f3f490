"""The shapes of a recipe's models, found without downloading anything."""

from pathlib import Path

from charter.data_prep.errors import CharterError
from charter.data_prep.settings import API, Stage
from charter.launch.inputs.hub import has_weights
from charter.launch.plan.rows import text_bytes
from charter.launch.recipe import Recipe
from charter.launch.recipe.audits import audits_scorer
from charter.training.models.shape import ModelShape, read_shape
from charter.training.settings import Dtype, PpoSettings, PretrainSettings

BYTES: dict[Dtype | None, int] = {"float32": 4, "bfloat16": 2}


class Models:
    def __init__(self, recipe: Recipe) -> None:
        self._stages, self._shapes = recipe.stages, dict(recipe.shapes)
        named = (name for stage in self._stages.values() for name in stage.models().values())
        outside = dict.fromkeys(name for name in named if name not in self._stages and not name.startswith(API))
        self._folders = {name: _folder(name) for name in outside}
        for name, folder in self._folders.items():
            if folder and name not in self._shapes:
                self._shapes[name] = read_shape(folder)
        if unknown := [name for name in outside if name not in self._shapes]:
            raise CharterError(
                f"No folder or downloaded copy has a config.json for {', '.join(map(repr, unknown))}, and a plan "
                "downloads nothing. State the model's dimensions under 'shapes' in the recipe, or run `charter fetch`."
            )

    def shape(self, name: str) -> ModelShape:
        """A model that a stage trains has the shape that it starts from."""
        return self.of(self._stages[name]) if name in self._stages else self._shapes[name]

    def of(self, stage: Stage) -> ModelShape:
        """The shape of a stage's own model."""
        return stage.dimensions(text_bytes(stage)) if isinstance(stage, PretrainSettings) else self.shape(stage.model)

    def downloads(self) -> list[ModelShape]:
        """The models whose weights are not here yet. `charter check` leaves only their small files."""
        return [self._shapes[name] for name, folder in self._folders.items() if not (folder and has_weights(folder))]

    def audits_scorer(self, stage: Stage) -> bool:
        return audits_scorer(stage, self._stages, self._folders.get(stage.model))

    def distinct(self, names: list[str]) -> list[ModelShape]:
        """The shapes of those that take memory. A `self_align` stage stands for its model."""
        prompted = {name: stage.model for name, stage in self._stages.items() if stage.kind == "self_align"}
        models = dict.fromkeys(prompted.get(name, name) for name in names)
        return [self.shape(name) for name in models if not name.startswith(API)]

    def weight_bytes(self, stage: Stage, dtype: Dtype) -> int:
        """What `lay_out` takes: the size of all the models that the stage's rollout workers load."""
        return sum(shape.parameters for shape in self.distinct(sampled_by(stage))) * BYTES[dtype]


def sampled_by(stage: Stage) -> list[str]:
    return [stage.model, *stage.judges().values()] if isinstance(stage, PpoSettings) else list(stage.models().values())


def _folder(name: str) -> Path | None:
    if ((path := Path(name).expanduser()) / "config.json").is_file():
        return path
    from huggingface_hub import try_to_load_from_cache  # Slow to import, and local folders have no use for it.

    try:
        config = try_to_load_from_cache(name, "config.json")
    except ValueError:  # It is not a Hub id.
        return None
    return Path(config).parent if isinstance(config, str) else None
