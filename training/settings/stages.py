"""What the training stages share, and the settings of those that train on fixed rows."""

from typing import Literal

from pydantic import (
    Field,
    NonNegativeFloat,
    PositiveFloat,
    PositiveInt,
)

from charter.data_prep.settings import (
    Settings,
    Share,
    Stage,
    named,
)
from charter.training.settings.workers import Dtype, TrainerSettings


class TrainingStage(Stage):
    trainer: TrainerSettings = TrainerSettings()
    max_length: PositiveInt = 2048
    max_drop_share: Share = 0.2


class FittedStage(TrainingStage):
    """Trains on rows that are fixed from the start."""

    held_out: float = Field(0, ge=0, lt=1)
    validate_every: PositiveInt | None = None
    keep: Literal["last", "loss", "accuracy"] = "last"
    patience: PositiveInt | None = None

    @property
    def validates(self) -> bool:
        asked = self.validate_every or self.patience or self.keep != "last" or self.trainer.schedule == "plateau"
        return bool(asked or (self.held_out and self.kind != "reward"))  # That stage scores its held-out rows itself.


class SftSettings(FittedStage):
    shape = "conversations"

    kind: Literal["sft"] = "sft"
    turns: Literal["all", "last"] = "all"


class RewardSettings(FittedStage):
    shape = "rankings"

    kind: Literal["reward"] = "reward"
    held_out: float = Field(0.1, ge=0, lt=1)
    head_scale: NonNegativeFloat = 1


class FrozenModel(Settings):
    shorthand = "model"

    model: str | None = None
    dtype: Dtype | None = None


class DpoSettings(FittedStage):
    shape = "rankings"

    kind: Literal["dpo"] = "dpo"
    beta: PositiveFloat = 0.1
    reference: FrozenModel = FrozenModel()

    def models(self) -> dict[str, str]:
        return named(**{"model": self.model, "reference.model": self.reference.model})
