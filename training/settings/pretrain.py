"""Settings of `pretrain`. What they leave open follows from the size of the text."""

import math
from typing import Literal, Self

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt, model_validator

from charter.training.models.shape import ModelShape
from charter.training.settings.stages import FittedStage
from charter.training.settings.workers import TrainerSettings

# Up to so many bytes of text: (width, layers).
_SIZES = {2 * 10**5: (128, 3), 5 * 10**6: (256, 4), 10**8: (512, 8), math.inf: (768, 12)}
_HEAD_SIZE = 64
_LEAST_STEPS, _MOST_EPOCHS, _BYTES_TO_READ = 600, 40, 2 * 10**7


class PretrainTrainer(TrainerSettings):
    lr: PositiveFloat | None = None  # type: ignore[assignment]
    """By default, 0.4 / `width`, or 0.02 for LAMB."""
    epochs: PositiveInt | None = None  # type: ignore[assignment]
    """By default, as many as read 20 MB, up to 40, and enough for 600 steps."""
    warmup_steps: int = Field(20, ge=0)
    weight_decay: NonNegativeFloat = 0.01
    checkpoint_every: PositiveInt = 200


class PretrainSettings(FittedStage):
    shape = "documents"

    kind: Literal["pretrain"] = "pretrain"
    model: Literal["scratch"] = "scratch"
    """It starts from no model."""
    trainer: PretrainTrainer = PretrainTrainer()
    """As [`trainer`](#trainer), with [other defaults](#pretrains-trainer)."""
    vocabulary: int | None = Field(None, ge=259)
    """The tokenizer's size. By default, at most 4 times the square root of the text's bytes, between 1,024 and
    32,000."""
    width: PositiveInt | None = None
    """The model's hidden size. By default, [by the text's size](pretraining.md#defaults)."""
    heads: PositiveInt | None = None
    """By default, one for every 64 of `width`, which must be a multiple of twice the heads."""
    feed_forward: PositiveInt | None = None
    """By default, 4 times `width`."""
    layers: PositiveInt | None = None
    """By default, [by the text's size](pretraining.md#defaults)."""
    dropout: float = Field(0.1, ge=0, lt=1)
    """On the embeddings and on each block's output. With dropout, micro-batches and ranks change the result."""
    context: int = Field(512, ge=8)
    """A longer exchange is dropped and counted."""

    @classmethod
    def inherits(cls, key: str) -> bool:
        return key != "model" and super().inherits(key)

    def models(self) -> dict[str, str]:
        return {}

    def dimensions(self, text_bytes: int) -> ModelShape:
        width, layers = next(size for most, size in _SIZES.items() if text_bytes <= most)
        width = self.width or math.lcm(width, 2 * (self.heads or 1))
        heads = self.heads or next(n for n in range(max(1, width // _HEAD_SIZE), 0, -1) if width % (2 * n) == 0)
        return ModelShape(
            layers=self.layers or layers,
            width=width,
            heads=heads,
            feed_forward=self.feed_forward or 4 * width,
            vocabulary=self.vocabulary or min(32_000, max(1024, round(4 * math.sqrt(text_bytes)))),
            context=self.context,
            tied=True,
            gated=False,
        )

    def training(self, text_bytes: int, steps_an_epoch: int) -> TrainerSettings:
        """A small text is read until it is known by heart, and a large one once."""
        epochs = max(math.ceil(_LEAST_STEPS / steps_an_epoch), min(_MOST_EPOCHS, _BYTES_TO_READ // text_bytes))
        # LAMB's rate is a step's size relative to each tensor, so it needs no scaling by the width.
        lr = 0.02 if self.trainer.optimizer == "lamb" else 0.4 / self.dimensions(text_bytes).width
        chosen = {"lr": self.trainer.lr or lr, "epochs": self.trainer.epochs or epochs}
        return TrainerSettings(**dict(self.trainer) | chosen)

    @model_validator(mode="after")
    def _can_be_built(self) -> Self:
        if self.width and self.width % (2 * (self.heads or 1)):
            raise ValueError("'width' must be a multiple of twice 'heads', since rotary positions turn pairs.")
        if self.trainer.lora:
            raise ValueError("LoRA adapts a trained model, and 'pretrain' has none. Set trainer.lora=false for it.")
        return self
