"""Settings of the workers and of the training stages. They import no torch."""

from charter.training.settings.ppo import GuardSettings, PpoSettings, RewardFunction
from charter.training.settings.pretrain import PretrainSettings
from charter.training.settings.stages import (
    DpoSettings,
    FittedStage,
    FrozenModel,
    RewardSettings,
    SftSettings,
    TrainingStage,
)
from charter.training.settings.workers import (
    ApiSettings,
    Dtype,
    Location,
    LoraSettings,
    RolloutSettings,
    TrainerSettings,
)

__all__ = [
    "ApiSettings",
    "DpoSettings",
    "Dtype",
    "FittedStage",
    "FrozenModel",
    "GuardSettings",
    "Location",
    "LoraSettings",
    "PpoSettings",
    "PretrainSettings",
    "RewardFunction",
    "RewardSettings",
    "RolloutSettings",
    "SftSettings",
    "TrainerSettings",
    "TrainingStage",
]
