"""What a recipe holds: the kinds of stage, and the keys beside its stages."""

from typing import Literal

from pydantic import NonNegativeInt, SerializeAsAny

from charter.data_prep.errors import CharterError, suggest
from charter.data_prep.settings import (
    GenerateSettings,
    LabelSettings,
    RedTeamSettings,
    ReviseSettings,
    SelfAlignSettings,
    SelfInstructSettings,
    Settings,
    Stage,
)
from charter.launch.cluster.settings import Cluster
from charter.launch.recipe.audits import AuditPolicy
from charter.training.evaluation.settings import AuditSettings, EvaluateSettings
from charter.training.models.shape import ModelShape
from charter.training.settings import (
    ApiSettings,
    DpoSettings,
    PpoSettings,
    PretrainSettings,
    RewardSettings,
    RolloutSettings,
    SftSettings,
)

KINDS: dict[str, type[Stage]] = {
    "self_instruct": SelfInstructSettings,
    "red_team": RedTeamSettings,
    "generate": GenerateSettings,
    "revise": ReviseSettings,
    "self_align": SelfAlignSettings,
    "label": LabelSettings,
    "pretrain": PretrainSettings,
    "sft": SftSettings,
    "reward": RewardSettings,
    "dpo": DpoSettings,
    "ppo": PpoSettings,
    "audit": AuditSettings,
    "evaluate": EvaluateSettings,
}
INHERITED = ("model", "constitution", "seed", "trainer")


class WandbSettings(Settings):
    shorthand = "mode"

    mode: Literal["offline", "online", "disabled"] = "offline"
    """Whether [W&B](wandb.md) logs, and where."""
    project: str = "charter"
    """Where the runs go."""
    entity: str | None = None
    """Whose project it is. By default, your own default."""


class Recipe(Settings):
    stages: dict[str, SerializeAsAny[Stage]]
    """Each stage's name and settings."""
    rollout: RolloutSettings = RolloutSettings()
    """[The workers that generate and label](#rollout)."""
    wandb: WandbSettings = WandbSettings()
    """[Logging](#wandb)."""
    api: ApiSettings = ApiSettings()
    """[The server](#api) behind models named `api:NAME`."""
    audits: AuditPolicy = AuditPolicy()
    """[The audits that Charter adds](#audits)."""
    shapes: dict[str, ModelShape] = {}
    """Dimensions by a model's name, so that [`charter plan`](plan.md) downloads nothing."""
    restarts: NonNegativeInt = 3
    """How many [dead workers](running.md#dead-workers) a stage may replace before it stops."""
    show: dict[str, str] = {}
    """Titles and names of `generate` stages whose answers are printed at the end."""

    def names(self, until: str | None = None) -> list[str]:
        """The stages, up to `until`."""
        names = list(self.stages)
        if until is not None and until not in names:
            raise CharterError(f"The recipe has no stage '{until}'. {suggest(until, names)}")
        return names if until is None else names[: names.index(until) + 1]

    def start_of(self, model: str) -> str:
        """The model that an earlier stage starts from, in the end, or the `pretrain` stage that makes it."""
        for name, stage in reversed(self.stages.items()):
            if name == model and stage.models():
                model = stage.model
        return model

    def on(self, cluster: Cluster) -> "Recipe":
        """With the cluster's choice of each rollout setting that the recipe leaves open."""
        own = self.rollout.model_dump(exclude_unset=True)
        return self.model_copy(update={"rollout": cluster.rollout.model_copy(update=own)})
