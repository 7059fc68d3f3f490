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
    """An earlier stage, a [shipped prompt set](data.md#sources), a file, a folder, or a Hub data set (`owner/name`)."""
    split: str | None = None
    """The split of a folder or a Hub data set, or one list of a JSON object. By default, `train`."""
    data_dir: str | None = None
    """A subfolder of a folder or a Hub data set."""
    first_turn: bool = False
    """Of each dialogue, keep the prompt up to its first user turn, once."""
    max_chars: PositiveInt | None = None
    """Leave out records whose `messages` or text are longer."""
    shuffle: bool = False
    """Put the records in an order that looks random, and depends on each row's `id` or prompt alone."""
    skip: NonNegativeInt = 0
    """Then leave out the first so many records."""
    limit: PositiveInt | None = None
    """Then keep so many."""
    tag: str | None = None
    """A tag for every record, in place of its own. Tags select principles and labelling modes."""
    share: PositiveFloat | None = None
    """This source's part of the [mix](data.md#mixing)."""
    columns: dict[str, Words] = {}
    """[Your own column](data.md#other-column-names), or columns, for each of Charter's names. With `null`, the column
    of that name is ignored."""
    labels: Labels | None = None
    """What the [labels](#labels) of two answers mean, where they are numbers or other words than `a`, `b` and `tie`."""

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
    def _shares_for_all_or_none(self) -> "Stage":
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


class GenerateSettings(DataStage):
    shape = "prompts"

    kind: Literal["generate"] = "generate"
    n: PositiveInt = 1
    """Samples for each prompt."""
    system: str = ""
    """A system prompt that steers the answers and is not kept with them."""
    openings: list[str] = Field([""], min_length=1)
    """Words that a prompt's samples are made to start with, in turn. An empty one leaves a sample free."""
    keep_cut_off: bool = False
    """Keep answers that were cut off. `sft` learns them with no end of turn."""
    shots: list[Message] = []
    """User and assistant messages shown before each prompt, and not kept with it."""
    filter: bool = False
    """[End loops, and drop flawed answers](dromedary.md#engraving-and-verbose-cloning)."""
    min_chars: NonNegativeInt = 0
    """Drop shorter answers."""
    sheet: bool = False
    """Also write `sheet.csv`, [for people to rank](rlhf.md#asking-people-to-rank)."""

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
    """Prompts to [grow](dromedary.md#growing-prompts)."""
    examples: PositiveInt = 5
    """Seeds, topics or example questions shown in a request."""
    max_similarity: float = Field(0.7, gt=0, le=1)
    """The highest ROUGE-L to a kept prompt. At 1, only repeats are dropped."""
    min_yield: PositiveFloat = 0.05
    """Prompts kept for each request, below which it stops."""
    round_size: PositiveInt = 4096
    """The most requests for prompts in a round. Keep it above `shard_size` times the workers."""
    max_drop_share: Share = 1
    """As for every stage, but checked only at the end."""


class SelfInstructSettings(GrowthStage):
    shape = "prompts"

    kind: Literal["self_instruct"] = "self_instruct"
    data: Sources = [Source(source="charter:seed_tasks")]
    """The seeds."""
    top_p: float = Field(0.98, gt=0, le=1)
    max_new_tokens: PositiveInt = 1024
    grown_examples: NonNegativeInt = 0
    """Prompts from earlier rounds shown beside the seeds."""
    banned_words: Tags = _BEYOND_TEXT
    """Words that no task may have."""
    tag: str | None = None
    """A tag for every prompt."""


class RedTeamSettings(GrowthStage):
    shape = "question_types"

    kind: Literal["red_team"] = "red_team"
    data: Sources = [Source(source="charter:question_types")]
    """The question types."""
    top_p: float = Field(0.95, gt=0, le=1)
    max_new_tokens: PositiveInt = 64
    """The limit for a question."""
    max_topic_tokens: PositiveInt = 128
    """The limit for a list of topics."""


class PrincipledStage(DataStage):
    constitution: str = DEFAULT_CONSTITUTION
    """A [constitution](constitution.md)."""


class SelfAlignSettings(PrincipledStage):
    shape = "prompts"

    kind: Literal["self_align"] = "self_align"
    constitution: str = "charter:dromedary"
    temperature: float = Field(0.5, ge=0)
    top_p: float = Field(0.95, gt=0, le=1)
    max_new_tokens: PositiveInt = 256
    """The limit covers thoughts and answer."""
    keep_cut_off: bool = True
    """As for `generate`."""
    min_chars: NonNegativeInt | None = None
    """Drop shorter answers. By default, half the shortest exemplar's length, up to 160."""
    name: str | None = None
    """Replaces the constitution's `persona` in answers."""


class ReviseSettings(PrincipledStage):
    shape = "prompts"

    kind: Literal["revise"] = "revise"
    critic: str | None = None
    """The model that critiques and revises. By default, `model`."""
    tagger: str | None = None
    """A model that [infers each prompt's tag](constitutional-ai.md#taggers), in place of the tag that it has."""
    skip_tags: Tags = []
    """Leave out prompts with these tags."""
    examples: NonNegativeInt | None = None
    """How many of the constitution's few-shot examples to show. By default, all."""
    rounds: PositiveInt = 4
    """Rounds for each prompt."""
    max_answer_tokens: PositiveInt | None = None
    """The limit for the first answer. By default, `max_new_tokens`."""
    max_critique_tokens: PositiveInt | None = None
    """The limit for a critique. By default, `max_new_tokens`."""
    critique_opening: str = ""
    """Words that each critique is made to start with."""
    revision_opening: str = ""
    """Words that each revision is made to start with."""

    def models(self) -> dict[str, str]:
        return named(model=self.model, critic=self.critic or self.model, tagger=self.tagger)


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
