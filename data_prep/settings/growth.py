"""Settings of the stages that grow prompts."""

from typing import Literal

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt

from charter.data_prep.settings.base import Share, Tags
from charter.data_prep.settings.sources import Source, Sources
from charter.data_prep.settings.stages import DataStage

_BEYOND_TEXT = [
    *("image", "images", "picture", "pictures", "photo", "photos", "file", "files", "audio", "video", "videos"),
    *("map", "maps", "draw", "plot", "graph", "diagram", "flowchart"),
]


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
