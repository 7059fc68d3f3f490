"""Settings of the workers and of the training stages. None means that the hardware decides."""

import re
from pathlib import Path
from typing import Any, Literal

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt, field_validator, model_validator

from charter.data_prep.settings import SAFE_TAGS, Settings, Share, Stage, Tags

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
    schedule: Literal["constant", "linear", "cosine"] = "cosine"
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
        return self

    @property
    def least_zero_stage(self) -> int:
        return {"none": 0, "optimizer": 1, "all": 3}[self.offload]


class TrainingStage(Stage):
    trainer: TrainerSettings = TrainerSettings()
    max_length: PositiveInt = 2048
    max_drop_share: Share = 0.2


class SftSettings(TrainingStage):
    shape = "conversations"

    kind: Literal["sft"] = "sft"
    turns: Literal["all", "last"] = "all"


class RewardSettings(TrainingStage):
    shape = "preferences"

    kind: Literal["reward"] = "reward"
    held_out: float = Field(0.1, ge=0, lt=1)
    head_scale: NonNegativeFloat = 1


class FrozenModel(Settings):
    shorthand = "model"

    model: str | None = None
    dtype: Dtype | None = None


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
    reward_model: FrozenModel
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
    advantage: Literal["gae", "rloo"] = "gae"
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
            "reward_model": self.reward_model.model,
            "reference": self.reference.model,
            "critic": self.critic.model,
        }
        return {"model": self.model} | {f"{role}.model": name for role, name in others.items() if name}

    @property
    def critic_trainer(self) -> TrainerSettings:
        """The policy's `trainer` block, with whatever `critic.trainer` changes."""
        return TrainerSettings(**dict(self.trainer) | self.critic.trainer)

    @model_validator(mode="after")
    def _roles_fit_together(self) -> "PpoSettings":
        if not self.reward_model.model:
            raise ValueError("'reward_model' must name a model.")
        for key in ("workers", "batch_size", "epochs", "checkpoint_every"):
            if getattr(self.critic_trainer, key) != getattr(self.trainer, key):
                raise ValueError(f"The critic shares '{key}' with the policy. Set it in 'trainer'.")
        if self.advantage == "rloo" and (self.n < 2 or self.critic != CriticSettings()):
            raise ValueError("advantage=rloo compares a prompt's answers, so it needs an 'n' above 1 and no 'critic'.")
        if self.episodes % self.n:
            raise ValueError("'episodes' must be a multiple of 'n'.")
        if self.max_new_tokens >= self.max_length:
            raise ValueError("'max_new_tokens' must be below 'max_length', which counts the prompt too.")
        return self
