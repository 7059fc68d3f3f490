"""Settings of `ppo`."""

import re
from typing import Annotated, Any, Literal

from pydantic import (
    BeforeValidator,
    Field,
    NonNegativeFloat,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from charter.data_prep.settings import (
    DEFAULT_CONSTITUTION,
    SAFE_TAGS,
    JudgeSettings,
    Settings,
    Shape,
    Share,
    Source,
    Sources,
    Tags,
    as_list,
)
from charter.training.settings.stages import FrozenModel, TrainingStage
from charter.training.settings.workers import TrainerSettings


class RewardModel(FrozenModel):
    model: str = Field(min_length=1)
    weight: float = 1.0


class RewardJudge(JudgeSettings):
    weight: float = 1.0


class RewardFunction(Settings):
    """Written as `FILE.py` or `FILE.py:NAME`, if not as a mapping."""

    shorthand = "file"

    file: str
    name: str = "reward"
    weight: float = 1.0

    @model_validator(mode="before")
    @classmethod
    def _name_after_the_file(cls, given: Any) -> Any:
        given = {"file": given} if isinstance(given, str) else given
        if isinstance(given, dict) and (found := re.fullmatch(r"(.+):(\w+)", str(given.get("file")))):
            return given | {"file": found[1], "name": found[2]}
        return given


class CriticSettings(Settings):
    shorthand = "model"

    model: str | None = None
    trainer: dict[str, Any] = {}


class GuardSettings(Settings):
    stop: bool = True
    window: PositiveInt = 128
    safe_tags: Tags = SAFE_TAGS
    max_kl: PositiveFloat = 1
    max_length_factor: float = Field(3, gt=1)
    min_diversity: Share = 0.5
    max_refusal_rise: Share = 0.2


class PpoSettings(TrainingStage):
    shape = "prompts"

    kind: Literal["ppo"] = "ppo"
    reward_model: RewardModel | None = None
    judge: RewardJudge | None = None
    constitution: str | None = None
    reward_function: Annotated[list[RewardFunction], BeforeValidator(lambda given: as_list(given or []))] = []
    pretraining_data: Sources | None = None
    pretraining_coef: PositiveFloat = 1
    pretraining_rows: PositiveInt = 8
    reference: FrozenModel = FrozenModel()
    critic: CriticSettings = CriticSettings()

    steps: PositiveInt | None = None
    episodes: PositiveInt = 64
    n: PositiveInt = 1
    ppo_epochs: PositiveInt = 1
    temperature: PositiveFloat = 1
    max_new_tokens: PositiveInt = 256
    overlap: bool = False
    max_importance: float = Field(2, ge=1)

    kl_coef: NonNegativeFloat = 0.05
    kl_target: PositiveFloat | None = None
    kl_horizon: PositiveInt = 10_000
    cut_off_score: float = -1
    advantage: Literal["gae", "rloo", "grpo"] = "gae"
    gamma: Share = 1
    gae_lambda: Share = 0.95
    whiten_rewards: bool = False
    clip: PositiveFloat = 0.2
    value_clip: PositiveFloat = 0.2
    value_coef: PositiveFloat = 0.1
    max_logprob_gap: PositiveFloat | None = None
    snapshots: int = Field(4, ge=0)
    guard: GuardSettings = GuardSettings()

    def models(self) -> dict[str, str]:
        others = {
            "reward_model": self.reward_model and self.reward_model.model,
            "reference": self.reference.model,
            "critic": self.critic.model,
        }
        trained = {f"{role}.model": name for role, name in others.items() if name}
        return {"model": self.model} | trained | {f"judge.{key}": name for key, name in self.judges().items()}

    def judges(self) -> dict[str, str]:
        return self.judge.models() if self.judge else {}

    def sources(self) -> dict[str, tuple[list[Source], Shape]]:
        sources = super().sources()
        if self.pretraining_data:
            sources["pretraining_data"] = self.pretraining_data, "documents"
        return sources

    @model_validator(mode="before")
    @classmethod
    def _only_a_judge_has_principles(cls, given: Any) -> Any:
        """So that a change to the recipe's constitution does not outdate a stage that never read it."""
        if not isinstance(given, dict):
            return given
        return given | {
            "constitution": given.get("constitution") or DEFAULT_CONSTITUTION if given.get("judge") else None
        }

    @property
    def critic_trainer(self) -> TrainerSettings:
        """The policy's `trainer` block, with whatever `critic.trainer` changes."""
        return TrainerSettings(**dict(self.trainer) | self.critic.trainer)

    @model_validator(mode="after")
    def _roles_fit_together(self) -> "PpoSettings":
        if not (self.reward_model or self.judge or self.reward_function):
            raise ValueError("It needs a reward: a 'reward_model', a 'judge' or a 'reward_function'.")
        if self.judge and self.n < 2:
            raise ValueError("A 'judge' compares a prompt's answers, so it needs an 'n' above 1.")
        if "plateau" in (self.trainer.schedule, self.critic_trainer.schedule):
            raise ValueError("schedule=plateau follows a validation loss, and PPO has none.")
        for key in ("workers", "batch_size", "epochs", "checkpoint_every"):
            if getattr(self.critic_trainer, key) != getattr(self.trainer, key):
                raise ValueError(f"The critic shares '{key}' with the policy. Set it in 'trainer'.")
        if self.advantage != "gae" and (self.n < 2 or self.critic != CriticSettings()):
            raise ValueError(
                f"advantage={self.advantage} compares a prompt's answers, so it needs an 'n' above 1 and no 'critic'."
            )
        if self.episodes % self.n:
            raise ValueError("'episodes' must be a multiple of 'n'.")
        if self.max_new_tokens >= self.max_length:
            raise ValueError("'max_new_tokens' must be below 'max_length', which counts the prompt too.")
        return self
