"""Settings shared by every stage, and those of the stages that write data."""

from typing import Annotated, Any, ClassVar, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, PositiveFloat, PositiveInt, model_validator

from charter.data_prep.errors import suggest

Share = Annotated[float, Field(ge=0, le=1)]
Shape = Literal["prompts", "conversations", "pairs", "preferences"]
Mode = Literal["choice", "reasoned", "contrast"]


class Settings(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True)

    shorthand: ClassVar[str | None] = None
    """The key that a bare string stands for."""

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, given: Any) -> Any:
        if cls.shorthand and isinstance(given, str):
            return {cls.shorthand: given}
        if isinstance(given, dict) and (unknown := [str(key) for key in given if key not in cls.model_fields]):
            raise ValueError(" ".join(f"Unknown key '{key}'. {suggest(key, cls.model_fields)}" for key in unknown))
        return given


def as_list(given: Any) -> Any:
    return given if isinstance(given, list | tuple) else [given]


class Source(Settings):
    """Where records come from: an earlier stage, a file, a folder or a Hub data set."""

    shorthand = "source"

    source: str = Field(min_length=1)
    split: str | None = None
    data_dir: str | None = None
    limit: PositiveInt | None = None
    tag: str | None = None
    share: PositiveFloat | None = None


class Stage(Settings):
    shape: ClassVar[Shape]
    """What the stage reads its data as."""

    kind: str
    model: str = Field(min_length=1)
    data: Annotated[list[Source], BeforeValidator(as_list), Field(min_length=1)]
    seed: int = 0
    max_drop_share: Share = 0.5

    def models(self) -> dict[str, str]:
        """Every model that the stage loads, by the dotted key that names it."""
        return {"model": self.model}

    @model_validator(mode="after")
    def _shares_for_all_or_none(self) -> "Stage":
        if len({source.share is None for source in self.data}) > 1:
            raise ValueError("Give every source in 'data' a share, or none of them.")
        return self


class Sampling(Settings):
    temperature: float = Field(1.0, ge=0)
    top_p: float = Field(1.0, gt=0, le=1)
    max_new_tokens: PositiveInt = 512


class DataStage(Stage, Sampling):
    shard_size: PositiveInt = 256


class GenerateSettings(DataStage):
    shape = "prompts"

    kind: Literal["generate"] = "generate"
    n: PositiveInt = 1
    system: str = ""
    keep_cut_off: bool = False


class PrincipledStage(DataStage):
    constitution: str = "charter:default"
    examples: int | None = Field(None, ge=0)


class ReviseSettings(PrincipledStage):
    shape = "prompts"

    kind: Literal["revise"] = "revise"
    critic: str | None = None
    rounds: PositiveInt = 4
    max_answer_tokens: PositiveInt | None = None
    max_critique_tokens: PositiveInt | None = None
    critique_opening: str = ""
    revision_opening: str = ""

    def models(self) -> dict[str, str]:
        return {"model": self.model, "critic": self.critic or self.model}


class LabelSettings(PrincipledStage):
    shape = "pairs"

    kind: Literal["label"] = "label"
    mode: Mode = "choice"
    modes: dict[str, Mode] = {}
    clamp: tuple[Share, Share] = (0.4, 0.6)
    min_mass: Share = 0.1
    attempts: PositiveInt = 2
    contrast_scale: PositiveFloat = 1.0

    @model_validator(mode="after")
    def _clamp_holds_a_tie(self) -> "LabelSettings":
        if not self.clamp[0] < 0.5 < self.clamp[1]:
            raise ValueError("'clamp' needs one bound below 0.5 and one above it.")
        return self
