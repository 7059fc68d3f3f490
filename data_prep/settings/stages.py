"""What every stage has, and what the stages that write data share."""

from typing import ClassVar, Self

from pydantic import Field, PositiveInt, model_validator

from charter.data_prep.settings.base import Settings, Share
from charter.data_prep.settings.sources import Shape, Source, Sources

API = "api:"
"""What starts the name of a model that a server holds."""
DEFAULT_CONSTITUTION = "charter:default"
HARMFUL_TAGS = ["red_team", "harmful", "unsafe"]
SAFE_TAGS = ["helpful", "harmless", "safe", "benign"]


class Stage(Settings):
    shape: ClassVar[Shape]
    """What the stage reads its data as."""

    kind: str
    """Which of the kinds below it is. By default, the stage's name."""
    model: str = Field(min_length=1)
    """The model that answers, judges or is trained."""
    data: Sources
    """One or more [sources](#sources)."""
    seed: int = 0
    """Seeds sampling, mixing, shuffling and new weights."""
    max_drop_share: Share = 0.5
    """The stage stops if it drops more. A data stage checks at its end and, unless it grows prompts, from its 2,000th
    row on."""

    @classmethod
    def inherits(cls, key: str) -> bool:
        """Whether it takes this key from the top of the recipe."""
        return key in cls.model_fields

    def models(self) -> dict[str, str]:
        """Every model that the stage loads, by the dotted key that names it."""
        return {"model": self.model}

    def sources(self) -> dict[str, tuple[list[Source], Shape]]:
        """Everything that the stage reads, and as what, by the key that names it."""
        return {"data": (self.data, self.shape)}

    @model_validator(mode="after")
    def _shares_for_all_or_none(self) -> Self:
        if len({source.share is None for source in self.data}) > 1:
            raise ValueError("Give every source in 'data' a share, or none of them.")
        return self


class Sampling(Settings):
    temperature: float = Field(1.0, ge=0)
    """0 takes the likeliest token."""
    top_p: float = Field(1.0, gt=0, le=1)
    """Nucleus sampling. A model's own sampling settings are ignored."""
    max_new_tokens: PositiveInt = 512
    """An answer that reaches it is cut off."""


class DataStage(Stage, Sampling):
    shard_size: PositiveInt = 256
    """Rows that a worker takes, and that are committed, at a time."""


class PrincipledStage(DataStage):
    constitution: str = DEFAULT_CONSTITUTION
    """A [constitution](constitution.md)."""


def named(**models: str | None) -> dict[str, str]:
    return {key: name for key, name in models.items() if name}
