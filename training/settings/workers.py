"""Settings of the rollout workers, model servers and trainers. None means that the hardware decides."""

import re
from pathlib import Path
from typing import Any, Literal

from pydantic import (
    Field,
    NonNegativeFloat,
    PositiveFloat,
    PositiveInt,
    field_validator,
    model_validator,
)

from charter.data_prep.settings import (
    Settings,
    Share,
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
