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
    """[The optimiser and the workers](#trainer)."""
    max_length: PositiveInt = 2048
    """Longer rows are dropped, never truncated. The model's context is a limit too."""
    max_drop_share: Share = 0.2
    """The stage stops before it trains if it drops more."""


class FittedStage(TrainingStage):
    """Trains on rows that are fixed from the start."""

    held_out: float = Field(0, ge=0, lt=1)
    """The share of prompts or paragraphs set aside, up to 2,000. With none, validation is on up to 512 training
    rows."""
    validate_every: PositiveInt | None = None
    """Steps between validations. By default, an epoch. The last step is validated too."""
    keep: Literal["last", "loss", "accuracy"] = "last"
    """Export the last step, or the validated one with the best loss or accuracy, which takes room for one more
    checkpoint."""
    patience: PositiveInt | None = None
    """Stop after this many validations in a row with no new best. That is by accuracy if `keep` is, and by loss if
    not."""

    @property
    def validates(self) -> bool:
        asked = self.validate_every or self.patience or self.keep != "last" or self.trainer.schedule == "plateau"
        return bool(asked or (self.held_out and self.kind != "reward"))  # That stage scores its held-out rows itself.


class SftSettings(FittedStage):
    shape = "conversations"

    kind: Literal["sft"] = "sft"
    turns: Literal["all", "last"] = "all"
    """The assistant turns to train on. Records that a stage wrote always use the last."""


class RewardSettings(FittedStage):
    shape = "rankings"

    kind: Literal["reward"] = "reward"
    held_out: float = Field(0.1, ge=0, lt=1)
    head_scale: NonNegativeFloat = 1
    """A new head is drawn with a standard deviation of this over sqrt(width + 1). 0 suits little data."""


class FrozenModel(Settings):
    shorthand = "model"

    model: str | None = None
    """By default, the stage's `model`. It needs the policy's tokenizer."""
    dtype: Dtype | None = None
    """By default, `trainer.dtype`."""


class DpoSettings(FittedStage):
    shape = "rankings"

    kind: Literal["dpo"] = "dpo"
    beta: PositiveFloat = 0.1
    """Scales the log-ratio. Higher holds the policy nearer to the reference."""
    reference: FrozenModel = FrozenModel()
    """A name, or [a mapping](#reference)."""

    def models(self) -> dict[str, str]:
        return named(**{"model": self.model, "reference.model": self.reference.model})
