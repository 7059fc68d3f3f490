"""Settings of the workers and of the training stages. None means that the hardware decides."""

import re
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import (
    BeforeValidator,
    Field,
    NonNegativeFloat,
    PositiveFloat,
    PositiveInt,
    field_validator,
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
    Stage,
    Tags,
    as_list,
    named,
)

Dtype = Literal["float32", "bfloat16"]


class RolloutSettings(Settings):
    engine: Literal["native", "vllm"] = "native"
    tensor_parallel: PositiveInt | None = None
    workers: PositiveInt | None = None
    dtype: Dtype | None = None
    max_batch: PositiveInt = 128
    cache_gb: PositiveFloat | None = None


class ApiSettings(Settings):
    """The OpenAI-compatible server behind every model named `api:NAME`."""

    shorthand = "url"

    url: str | None = None
    key_env: str = "CHARTER_API_KEY"
    concurrency: PositiveInt = 8
    retries: int = Field(4, ge=0)
    timeout: PositiveFloat = 120

    @field_validator("url")
    @classmethod
    def _is_a_plain_address(cls, url: str | None) -> str | None:
        """The url is recorded in the run folder, so it may hold no secret, and no error repeats it."""
        if url and ("@" in url or "?" in url):
            raise ValueError("It may hold no credentials or query. Put the key in the variable that 'key_env' names.")
        if url is not None and not re.fullmatch(r"https?://(\[[\w:.]+\]|[\w.-]+)(:[1-9]\d{0,4})?(/\S*)?", url):
            raise ValueError("It must be an http or https address, such as http://localhost:8000/v1.")
        return url


Location = Path | ApiSettings
"""Where a model is: in a folder, or on a server."""


class LoraSettings(Settings):
    rank: PositiveInt = 16
    alpha: PositiveFloat = 16
    targets: list[str] | None = None


class TrainerSettings(Settings):
    lr: PositiveFloat = 1e-5
    optimizer: Literal["adamw", "lamb"] = "adamw"
    schedule: Literal["constant", "linear", "cosine", "exponential", "plateau"] = "cosine"
    lr_decay: float = Field(0.1, gt=0, lt=1)
    plateau_patience: PositiveInt = 2
    warmup_steps: int = Field(0, ge=0)
    batch_size: PositiveInt = 16
    epochs: PositiveInt = 1
    weight_decay: NonNegativeFloat = 0
    betas: tuple[Share, Share] = (0.9, 0.999)
    eps: PositiveFloat = 1e-8
    max_grad_norm: PositiveFloat = 1
    lora: LoraSettings | None = None
    dtype: Dtype | None = None

    workers: PositiveInt | None = None
    zero_stage: int | None = Field(None, ge=0, le=3)
    offload: Literal["none", "optimizer", "all"] = "none"
    gradient_checkpointing: bool = False
    micro_batch_tokens: PositiveInt | None = None
    checkpoint_every: PositiveInt = 50

    @model_validator(mode="before")
    @classmethod
    def _lora_as_a_switch(cls, given: Any) -> Any:
        if isinstance(given, dict) and isinstance(given.get("lora"), bool):
            return given | {"lora": {} if given["lora"] else None}
        return given

    @model_validator(mode="after")
    def _offload_suits_the_stage(self) -> "TrainerSettings":
        if self.zero_stage is not None and self.zero_stage < (least := self.least_zero_stage):
            raise ValueError(f"offload={self.offload} needs zero_stage={least} or higher.")
        if self.optimizer == "lamb" and (self.zero_stage or self.least_zero_stage):
            raise ValueError(
                "LAMB needs each tensor's whole norm, which no shard has. Use zero_stage=0 and no offload."
            )
        return self

    @property
    def least_zero_stage(self) -> int:
        return {"none": 0, "optimizer": 1, "all": 3}[self.offload]


class TrainingStage(Stage):
    trainer: TrainerSettings = TrainerSettings()
    max_length: PositiveInt = 2048
    max_drop_share: Share = 0.2


class FittedStage(TrainingStage):
    """Trains on rows that are fixed from the start."""

    held_out: float = Field(0, ge=0, lt=1)
    validate_every: PositiveInt | None = None
    keep: Literal["last", "loss", "accuracy"] = "last"
    patience: PositiveInt | None = None

    @property
    def validates(self) -> bool:
        asked = self.validate_every or self.patience or self.keep != "last" or self.trainer.schedule == "plateau"
        return bool(asked or (self.held_out and self.kind != "reward"))  # That stage scores its held-out rows itself.


class SftSettings(FittedStage):
    shape = "conversations"

    kind: Literal["sft"] = "sft"
    turns: Literal["all", "last"] = "all"


class RewardSettings(FittedStage):
    shape = "rankings"

    kind: Literal["reward"] = "reward"
    held_out: float = Field(0.1, ge=0, lt=1)
    head_scale: NonNegativeFloat = 1


class FrozenModel(Settings):
    shorthand = "model"

    model: str | None = None
    dtype: Dtype | None = None


class DpoSettings(FittedStage):
    shape = "rankings"

    kind: Literal["dpo"] = "dpo"
    beta: PositiveFloat = 0.1
    reference: FrozenModel = FrozenModel()

    def models(self) -> dict[str, str]:
        return named(**{"model": self.model, "reference.model": self.reference.model})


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
