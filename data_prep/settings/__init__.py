"""Settings shared by every stage, and those of the stages that write data."""

from charter.data_prep.settings.answers import GenerateSettings, ReviseSettings, SelfAlignSettings
from charter.data_prep.settings.base import Settings, Share, Tags, as_list
from charter.data_prep.settings.growth import GrowthStage, RedTeamSettings, SelfInstructSettings
from charter.data_prep.settings.judge import JudgeSettings, LabelSettings, Mode
from charter.data_prep.settings.sources import Labels, Shape, Source, Sources, Words
from charter.data_prep.settings.stages import (
    API,
    DEFAULT_CONSTITUTION,
    HARMFUL_TAGS,
    SAFE_TAGS,
    DataStage,
    PrincipledStage,
    Sampling,
    Stage,
    named,
)

__all__ = [
    "API",
    "DEFAULT_CONSTITUTION",
    "HARMFUL_TAGS",
    "SAFE_TAGS",
    "DataStage",
    "GenerateSettings",
    "GrowthStage",
    "JudgeSettings",
    "LabelSettings",
    "Labels",
    "Mode",
    "PrincipledStage",
    "RedTeamSettings",
    "ReviseSettings",
    "Sampling",
    "SelfAlignSettings",
    "SelfInstructSettings",
    "Settings",
    "Shape",
    "Share",
    "Source",
    "Sources",
    "Stage",
    "Tags",
    "Words",
    "as_list",
    "named",
]
