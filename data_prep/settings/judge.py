"""Settings of a judge, and of the stage that labels pairs with one."""

from typing import Literal, Self

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from charter.data_prep.settings.base import Share
from charter.data_prep.settings.stages import API, PrincipledStage, Sampling, named

Mode = Literal["choice", "reasoned", "contrast"]


class JudgeSettings(Sampling):
    shorthand = "model"

    model: str = Field(min_length=1)
    """The judge."""
    seed: int = 0
    """Seeds the drawing of principles, and any reasoning."""
    tagger: str | None = None
    """As for `revise`."""
    examples: NonNegativeInt | None = None
    """As for `revise`."""
    borrow: bool = False
    """[Borrow](constitution.md#borrowed-examples) the default constitution's comparison examples if this one has
    none, and then its tags too, unless this one has its own."""
    principles: PositiveInt = 1
    """Principles drawn for each pair. Their labels are averaged."""
    mode: Mode = "choice"
    """[How it judges](constitutional-ai.md#label)."""
    modes: dict[str, Mode] = {}
    """A mode for each prompt tag, such as `{red_team: contrast}`."""
    clamp: tuple[Share, Share] = (0.4, 0.6)
    """Bounds on a `reasoned` label."""
    min_mass: Share = 0.1
    """The least probability that the judge must give the two letters together."""
    attempts: PositiveInt = 2
    """Tries at a `reasoned` verdict."""
    contrast_scale: PositiveFloat = 1.0
    """Multiplies the `contrast` margin. Lower gives softer labels."""
    discount: float = Field(1, gt=0, le=1)
    """In `contrast`, each token counts this many times as much as the one before."""

    def models(self) -> dict[str, str]:
        return named(model=self.model, tagger=self.tagger)

    @model_validator(mode="after")
    def _can_give_a_verdict(self) -> Self:
        if not self.clamp[0] < 0.5 < self.clamp[1]:
            raise ValueError("'clamp' needs one bound below 0.5 and one above it.")
        if self.model.startswith(API) and "contrast" in (self.mode, *self.modes.values()):
            raise ValueError("A server cannot score whole answers, as 'contrast' needs. Use 'choice' or 'reasoned'.")
        return self


class LabelSettings(JudgeSettings, PrincipledStage):
    shape = "pairs"

    kind: Literal["label"] = "label"
