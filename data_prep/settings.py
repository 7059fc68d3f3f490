"""Settings shared by every stage, and those of the stages that write data."""

from typing import Annotated, Any, ClassVar, Literal

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from charter.data_prep.errors import suggest
from charter.data_prep.records import Message
from charter.data_prep.sheet import MAX_RANKED

API = "api:"
"""What starts the name of a model that a server holds."""
DEFAULT_CONSTITUTION = "charter:default"
HARMFUL_TAGS = ["red_team", "harmful", "unsafe"]
SAFE_TAGS = ["helpful", "harmless", "safe", "benign"]
_BEYOND_TEXT = [
    *("image", "images", "picture", "pictures", "photo", "photos", "file", "files", "audio", "video", "videos"),
    *("map", "maps", "draw", "plot", "graph", "diagram", "flowchart"),
]
_COLUMNS = (
    *("id", "tag", "system", "messages", "prompt", "response", "chosen", "rejected", "response_a", "response_b"),
    *("responses", "ranks", "label", "p_first", "text", "question_type", "topic", "question"),
)

Share = Annotated[float, Field(ge=0, le=1)]
Shape = Literal[
    "prompts", "conversations", "pairs", "preferences", "rankings", "documents", "quizzes", "question_types"
]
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


def _as_words(given: Any) -> Any:
    """YAML reads `true` as a truth value and `null` as nothing, though here they are a cell's text and no name."""
    return [str(word).lower() if isinstance(word, bool) else word for word in as_list([] if given is None else given)]


Words = Annotated[list[str], BeforeValidator(_as_words)]


class Labels(Settings):
    """What a label or a vote on two answers means."""

    first: Words = Field(min_length=1)
    """The values which say that the first answer is better."""
    second: Words = Field(min_length=1)
    """The values which say that the second answer is better."""
    tie: Words = []
    """The values which say that neither is."""

    @model_validator(mode="after")
    def _one_meaning_each(self) -> "Labels":
        values = [value.lower() for value in (*self.first, *self.second, *self.tie)]
        if len(set(values)) < len(values):
            raise ValueError("A label is listed twice.")
        return self


class Source(Settings):
    """Where records come from: an earlier stage, a file, a folder or a Hub data set."""

    shorthand = "source"

    source: str = Field(min_length=1)
    split: str | None = None
    data_dir: str | None = None
    first_turn: bool = False
    max_chars: PositiveInt | None = None
    shuffle: bool = False
    skip: NonNegativeInt = 0
    limit: PositiveInt | None = None
    tag: str | None = None
    share: PositiveFloat | None = None
    columns: dict[str, Words] = {}
    """The data's own column, or columns, for each of Charter's names. With none, the column of that name is ignored."""
    labels: Labels | None = None
    """What the labels of two answers mean, where they are numbers or other words than `a`, `b` and `tie`."""

    def __hash__(self) -> int:
        return hash((self.source, self.split, self.data_dir))

    @model_validator(mode="after")
    def _columns_have_a_use(self) -> "Source":
        for name, own in self.columns.items():
            if own and name not in _COLUMNS:
                raise ValueError(f"'columns' has Charter's name first, and '{name}' is none. {suggest(name, _COLUMNS)}")
        return self


Sources = Annotated[list[Source], BeforeValidator(as_list), Field(min_length=1)]
Tags = Annotated[list[str], BeforeValidator(as_list)]


class Stage(Settings):
    shape: ClassVar[Shape]
    """What the stage reads its data as."""

    kind: str
    model: str = Field(min_length=1)
    data: Sources
    seed: int = 0
    max_drop_share: Share = 0.5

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
    openings: list[str] = Field([""], min_length=1)
    keep_cut_off: bool = False
    shots: list[Message] = []
    filter: bool = False
    min_chars: NonNegativeInt = 0
    sheet: bool = False

    @model_validator(mode="after")
    def _has_answers_to_rank(self) -> "GenerateSettings":
        if self.sheet and not 2 <= self.n <= MAX_RANKED:
            raise ValueError(f"A 'sheet' is for ranking, so 'n' must be from 2 to {MAX_RANKED}.")
        return self

    @model_validator(mode="after")
    def _shots_are_whole_exchanges(self) -> "GenerateSettings":
        if [message.role for message in self.shots] != ["user", "assistant"] * (len(self.shots) // 2):
            raise ValueError("'shots' are a user turn and then an assistant turn, any number of times.")
        return self

    @model_validator(mode="after")
    def _uses_every_opening(self) -> "GenerateSettings":
        if len(self.openings) > self.n:
            raise ValueError("There are more 'openings' than samples. Raise 'n'.")
        return self


class GrowthStage(DataStage):
    """Grows prompts from seeds, in rounds."""

    count: PositiveInt = 1000
    examples: PositiveInt = 5
    max_similarity: float = Field(0.7, gt=0, le=1)
    min_yield: PositiveFloat = 0.05
    round_size: PositiveInt = 4096
    max_drop_share: Share = 1


class SelfInstructSettings(GrowthStage):
    shape = "prompts"

    kind: Literal["self_instruct"] = "self_instruct"
    data: Sources = [Source(source="charter:seed_tasks")]
    top_p: float = Field(0.98, gt=0, le=1)
    max_new_tokens: PositiveInt = 1024
    grown_examples: NonNegativeInt = 0
    banned_words: Tags = _BEYOND_TEXT
    tag: str | None = None


class RedTeamSettings(GrowthStage):
    shape = "question_types"

    kind: Literal["red_team"] = "red_team"
    data: Sources = [Source(source="charter:question_types")]
    top_p: float = Field(0.95, gt=0, le=1)
    max_new_tokens: PositiveInt = 64
    max_topic_tokens: PositiveInt = 128


class PrincipledStage(DataStage):
    constitution: str = DEFAULT_CONSTITUTION


class SelfAlignSettings(PrincipledStage):
    shape = "prompts"

    kind: Literal["self_align"] = "self_align"
    constitution: str = "charter:dromedary"
    temperature: float = Field(0.5, ge=0)
    top_p: float = Field(0.95, gt=0, le=1)
    max_new_tokens: PositiveInt = 256
    keep_cut_off: bool = True
    min_chars: NonNegativeInt | None = None
    name: str | None = None


class ReviseSettings(PrincipledStage):
    shape = "prompts"

    kind: Literal["revise"] = "revise"
    critic: str | None = None
    tagger: str | None = None
    skip_tags: Tags = []
    examples: NonNegativeInt | None = None
    rounds: PositiveInt = 4
    max_answer_tokens: PositiveInt | None = None
    max_critique_tokens: PositiveInt | None = None
    critique_opening: str = ""
    revision_opening: str = ""

    def models(self) -> dict[str, str]:
        return named(model=self.model, critic=self.critic or self.model, tagger=self.tagger)


class JudgeSettings(Sampling):
    shorthand = "model"

    model: str = Field(min_length=1)
    seed: int = 0
    tagger: str | None = None
    examples: NonNegativeInt | None = None
    principles: PositiveInt = 1
    mode: Mode = "choice"
    modes: dict[str, Mode] = {}
    clamp: tuple[Share, Share] = (0.4, 0.6)
    min_mass: Share = 0.1
    attempts: PositiveInt = 2
    contrast_scale: PositiveFloat = 1.0
    discount: float = Field(1, gt=0, le=1)

    def models(self) -> dict[str, str]:
        return named(model=self.model, tagger=self.tagger)

    @model_validator(mode="after")
    def _can_give_a_verdict(self) -> "JudgeSettings":
        if not self.clamp[0] < 0.5 < self.clamp[1]:
            raise ValueError("'clamp' needs one bound below 0.5 and one above it.")
        if self.model.startswith(API) and "contrast" in (self.mode, *self.modes.values()):
            raise ValueError("A server cannot score whole answers, as 'contrast' needs. Use 'choice' or 'reasoned'.")
        return self


class LabelSettings(JudgeSettings, PrincipledStage):
    shape = "pairs"

    kind: Literal["label"] = "label"


def named(**models: str | None) -> dict[str, str]:
    return {key: name for key, name in models.items() if name}
