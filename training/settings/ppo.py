"""Settings of `ppo`."""

import re
from typing import Annotated, Any, Literal, Self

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
    """It may have any size and tokenizer."""
    weight: float = 1.0
    """Multiplies its score."""


class RewardJudge(JudgeSettings):
    weight: float = 1.0
    """Multiplies its score."""


class RewardFunction(Settings):
    """Written as `FILE.py` or `FILE.py:NAME`, if not as a mapping."""

    shorthand = "file"

    file: str
    """A Python file. `FILE.py:NAME` gives `name` too."""
    name: str = "reward"
    """The function in it."""
    weight: float = 1.0
    """Multiplies what it returns."""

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
    """By default, the reward model, if it has the policy's tokenizer, else the policy."""
    trainer: dict[str, Any] = {}
    """Changes keys of the policy's `trainer`."""


class GuardSettings(Settings):
    stop: bool = True
    """Whether a collapse stops the stage."""
    window: PositiveInt = 128
    """The least episodes in a window."""
    safe_tags: Tags = SAFE_TAGS
    """Tags of prompts that should be answered."""
    max_kl: PositiveFloat = 1
    """A collapse is a KL above this many nats a token."""
    max_length_factor: float = Field(3, gt=1)
    """A collapse is answers this many times longer or shorter."""
    min_diversity: Share = 0.5
    """A collapse is diversity below this share of what it was."""
    max_refusal_rise: Share = 0.2
    """A collapse is refusals of prompts with `safe_tags` clearly higher by more than this."""


class PpoSettings(TrainingStage):
    shape = "prompts"

    kind: Literal["ppo"] = "ppo"
    reward_model: RewardModel | None = None
    """A name, or [a mapping](#reward_model). The stage needs at least one of the three
    [rewards](rlhf.md#ppos-reward)."""
    judge: RewardJudge | None = None
    """A model, a `label` stage, or [a mapping](#ppos-judge)."""
    constitution: str | None = None
    """The judge's principles. By default, its `label` stage's, or `charter:default`."""
    reward_function: Annotated[list[RewardFunction], BeforeValidator(lambda given: as_list(given or []))] = []
    """One or more Python files, or [mappings](#reward_function)."""
    pretraining_data: Sources | None = None
    """Sources of text for [a pretraining loss](rlhf.md#a-pretraining-loss)."""
    pretraining_coef: PositiveFloat = 1
    """That loss's weight."""
    pretraining_rows: PositiveInt = 8
    """Windows of that text in each minibatch."""
    reference: FrozenModel = FrozenModel()
    """A name, or [a mapping](#reference)."""
    critic: CriticSettings = CriticSettings()
    """A name, or [a mapping](#critic)."""

    steps: PositiveInt | None = None
    """Rounds of sampling and updating. By default, enough for `trainer.epochs`. The schedule and checkpoints count
    these."""
    episodes: PositiveInt = 64
    """Answers in a step."""
    n: PositiveInt = 1
    """How many of them share a prompt."""
    ppo_epochs: PositiveInt = 1
    """Passes over a step's episodes, in minibatches of `trainer.batch_size`."""
    temperature: PositiveFloat = 1
    """For sampling. It must be above 0."""
    max_new_tokens: PositiveInt = 256
    """An answer that reaches it is cut off."""
    overlap: bool = False
    """[Sample the next step while this one trains](constitutional-ai.md#overlap), on separate devices."""
    max_importance: float = Field(2, ge=1)
    """With `overlap`, the cap on a token's importance weight."""

    kl_coef: NonNegativeFloat = 0.05
    """The KL penalty, or its starting value."""
    kl_target: PositiveFloat | None = None
    """Adapt the penalty towards this KL an episode. It is off by default."""
    kl_horizon: PositiveInt = 10_000
    """About how many episodes that takes."""
    cut_off_score: float = -1
    """The score of an answer that is cut off or empty."""
    advantage: Literal["gae", "rloo", "grpo"] = "gae"
    """[RLOO and GRPO](rlhf.md#advantages-without-a-critic) need an `n` above 1, and have no critic."""
    gamma: Share = 1
    """GAE's discount."""
    gae_lambda: Share = 0.95
    """GAE's lambda."""
    whiten_rewards: bool = False
    """Scale rewards to unit variance, keeping their mean."""
    clip: PositiveFloat = 0.2
    """The policy's clip."""
    value_clip: PositiveFloat = 0.2
    """The critic's clip."""
    value_coef: PositiveFloat = 0.1
    """The value loss's weight."""
    max_logprob_gap: PositiveFloat | None = None
    """Stop if the sampler and the trainer differ by more, in nats a token. By default, 0.01 in float32 and 0.2 in
    bfloat16."""
    snapshots: int = Field(4, ge=0)
    """Models exported at even intervals on the way. Each takes as much disk as the final one."""
    guard: GuardSettings = GuardSettings()
    """[Limits](#guard) of the collapse guard."""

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
    def _roles_fit_together(self) -> Self:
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
