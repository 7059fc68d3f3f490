"""Settings of the rollout workers, model servers and trainers. None means that the hardware decides."""

import re
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import (
    Field,
    NonNegativeFloat,
    PositiveFloat,
    PositiveInt,
    field_validator,
    model_validator,
)

from charter.data_prep.errors import CharterError
from charter.data_prep.settings import (
    Settings,
    Share,
)

Dtype = Literal["float32", "bfloat16"]


def require_vllm() -> None:
    if find_spec("vllm") is None:
        raise CharterError("rollout.engine=vllm needs vLLM. Install Charter's 'vllm' extra, as docs/vllm.md says.")


class RolloutSettings(Settings):
    engine: Literal["native", "vllm"] = "native"
    """Charter's own engine, or [vLLM](vllm.md)."""
    tensor_parallel: PositiveInt | None = None
    """GPUs of one node that a `vllm` worker splits its models over. By default, [the fewest that suit
    them](cluster.md#where-workers-go)."""
    workers: PositiveInt | None = None
    """By default, as many as the GPUs seat, or one for each node. They share devices with the trainers and take turns,
    unless PPO has `overlap`."""
    dtype: Dtype | None = None
    """By default, bfloat16 where the hardware computes in it. PPO samples in `trainer.dtype`."""
    max_batch: PositiveInt = 128
    """Sequences that a worker decodes at once."""
    cache_gb: PositiveFloat | None = None
    """Memory for each worker's keys and values. By default, 2, or half of the GPU's free memory."""


class ApiSettings(Settings):
    """The OpenAI-compatible server behind every model named `api:NAME`."""

    shorthand = "url"

    url: str | None = None
    """The server's base address, which such a model needs. A url with credentials or a query is refused, and redirects
    are not followed."""
    key_env: str = "CHARTER_API_KEY"
    """The environment variable that holds the key, read by each rollout worker."""
    concurrency: PositiveInt = 8
    """Requests in flight from each rollout worker."""
    retries: int = Field(4, ge=0)
    """Retries after a timeout, a lost connection or HTTP 408, 409, 429 or 5xx. They back off, and follow `Retry-After`
    for up to two minutes."""
    timeout: PositiveFloat = 120
    """Seconds to wait for each reply."""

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
    """The rank of each update."""
    alpha: PositiveFloat = 16
    """The update is scaled by this over `rank`."""
    targets: list[str] | None = None
    """Names of the layers to adapt. By default, every linear layer but the head."""


class TrainerSettings(Settings):
    lr: PositiveFloat = 1e-5
    """The peak learning rate."""
    optimizer: Literal["adamw", "lamb"] = "adamw"
    """AdamW, or [LAMB](pretraining.md#validating-stopping-early-and-keeping-the-best)."""
    schedule: Literal["constant", "linear", "cosine", "exponential", "plateau"] = "cosine"
    """What follows a linear warm-up. `ppo` has no `plateau`."""
    lr_decay: float = Field(0.1, gt=0, lt=1)
    """The factor by which `exponential` falls over the run, or `plateau` at a time."""
    plateau_patience: PositiveInt = 2
    """Validations with no new best after which `plateau` falls."""
    warmup_steps: int = Field(0, ge=0)
    """Steps of the warm-up."""
    batch_size: PositiveInt = 16
    """Rows in an optimiser step, over all workers."""
    epochs: PositiveInt = 1
    """Passes over the data."""
    weight_decay: NonNegativeFloat = 0
    """On matrices only."""
    betas: tuple[Share, Share] = (0.9, 0.999)
    """The optimiser's."""
    eps: PositiveFloat = 1e-8
    """The optimiser's."""
    max_grad_norm: PositiveFloat = 1
    """Gradient clipping."""
    lora: LoraSettings | None = None
    """`true`, or [a mapping](#trainerlora). It is off by default."""
    dtype: Dtype | None = None
    """bfloat16 has float32 master weights. By default, the hardware decides."""

    workers: PositiveInt | None = None
    """ZeRO ranks. By default, one for each GPU, or for each node."""
    zero_stage: int | None = Field(None, ge=0, le=3)
    """0 to 3. By default, 2; for one worker, 0 in float32 and 1 in bfloat16; 0 for LAMB. Stage 0 adds up bfloat16
    gradients in bfloat16, and the others in float32."""
    offload: Literal["none", "optimizer", "all"] = "none"
    """What goes to host memory. `optimizer` needs stage 1 or above, and `all` stage 3."""
    gradient_checkpointing: bool = False
    """Recompute activations to save memory."""
    micro_batch_tokens: PositiveInt | None = None
    """Tokens in one pass. By default, 768, or 8192 on a GPU. It changes memory and speed, and the result only by
    rounding."""
    checkpoint_every: PositiveInt = 50
    """Steps between checkpoints. The last step is always saved."""

    @model_validator(mode="before")
    @classmethod
    def _lora_as_a_switch(cls, given: Any) -> Any:
        if isinstance(given, dict) and isinstance(given.get("lora"), bool):
            return given | {"lora": {} if given["lora"] else None}
        return given

    @model_validator(mode="after")
    def _offload_suits_the_stage(self) -> Self:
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
