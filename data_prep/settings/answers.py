"""Settings of the stages that write answers."""

from typing import Literal, Self

from pydantic import Field, NonNegativeInt, PositiveInt, model_validator

from charter.data_prep.records import Message
from charter.data_prep.settings.base import Tags
from charter.data_prep.settings.stages import DataStage, PrincipledStage, named
from charter.data_prep.sheet import MAX_RANKED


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
    def _has_answers_to_rank(self) -> Self:
        if self.sheet and not 2 <= self.n <= MAX_RANKED:
            raise ValueError(f"A 'sheet' is for ranking, so 'n' must be from 2 to {MAX_RANKED}.")
        return self

    @model_validator(mode="after")
    def _shots_are_whole_exchanges(self) -> Self:
        if [message.role for message in self.shots] != ["user", "assistant"] * (len(self.shots) // 2):
            raise ValueError("'shots' are a user turn and then an assistant turn, any number of times.")
        return self

    @model_validator(mode="after")
    def _uses_every_opening(self) -> Self:
        if len(self.openings) > self.n:
            raise ValueError("There are more 'openings' than samples. Raise 'n'.")
        return self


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
    borrow: bool = False
    """[Borrow](constitution.md#borrowed-examples) the default constitution's tags for the tagger."""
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
