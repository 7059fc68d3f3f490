"""Settings of `pretrain`. What they leave open follows from the size of the text."""

import math
from typing import Literal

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
    epochs: PositiveInt | None = None  # type: ignore[assignment]
    warmup_steps: int = Field(20, ge=0)
    weight_decay: NonNegativeFloat = 0.01
    checkpoint_every: PositiveInt = 200


class PretrainSettings(FittedStage):
    shape = "documents"

    kind: Literal["pretrain"] = "pretrain"
    model: Literal["scratch"] = "scratch"
    trainer: PretrainTrainer = PretrainTrainer()
    vocabulary: int | None = Field(None, ge=259)
    width: PositiveInt | None = None
    heads: PositiveInt | None = None
    feed_forward: PositiveInt | None = None
    layers: PositiveInt | None = None
    dropout: float = Field(0.1, ge=0, lt=1)
    context: int = Field(512, ge=8)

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
    def _can_be_built(self) -> "PretrainSettings":
        if self.width and self.width % (2 * (self.heads or 1)):
            raise ValueError("'width' must be a multiple of twice 'heads', since rotary positions turn pairs.")
        if self.trainer.lora:
            raise ValueError("LoRA adapts a trained model, and 'pretrain' has none. Set trainer.lora=false for it.")
        return self
