"""What a stage asks of a cluster: where its workers sit, and the models that each kind holds."""

import math
from dataclasses import dataclass
from functools import partial

from charter.data_prep.settings import DataStage, Stage
from charter.launch.cluster.layout import Layout, lay_out
from charter.launch.cluster.settings import Cluster
from charter.launch.plan.models import Models, sampled_by
from charter.launch.plan.roles import Role
from charter.launch.plan.rows import text_bytes
from charter.training import defaults
from charter.training.evaluation.settings import EvaluateSettings
from charter.training.models.shape import ModelShape
from charter.training.settings import (
    DpoSettings,
    Dtype,
    PpoSettings,
    PretrainSettings,
    RolloutSettings,
    TrainerSettings,
    TrainingStage,
)

LONGEST_PROMPT = 2048
"""Tokens, assumed for a stage that has no `max_length`."""


@dataclass(frozen=True)
class Case:
    """A stage under one choice of settings. Remedies are tried as other cases."""

    stage: Stage
    rollout: RolloutSettings
    cluster: Cluster
    rows: int


@dataclass(frozen=True)
class Demand(Case):
    layout: Layout
    roles: list[Role]
    """The trainers' models. The first is the one that the stage makes, if it makes one."""
    sampled: list[list[ModelShape]]
    """The rollout workers' models, in the sets that are loaded together."""
    dtype: Dtype
    """The rollout workers'."""

    @property
    def on_gpu(self) -> bool:
        return self.cluster.gpus > 0

    @property
    def steps(self) -> int:
        """Those that checkpoints count."""
        if isinstance(stage := self.stage, PpoSettings):
            return stage.steps or math.ceil(stage.trainer.epochs * self.rows * stage.n / stage.episodes)
        if isinstance(stage, PretrainSettings):
            an_epoch = math.ceil(self.rows / stage.trainer.batch_size)
            return an_epoch * stage.training(text_bytes(stage), an_epoch).epochs
        if isinstance(stage, TrainingStage):
            return stage.trainer.epochs * math.ceil(self.rows / stage.trainer.batch_size)
        return 0

    @property
    def snapshots(self) -> int:
        return min(self.stage.snapshots, self.steps - 1) if isinstance(self.stage, PpoSettings) else 0

    def longest(self, shape: ModelShape) -> int:
        """The most tokens in a sequence that a rollout worker holds."""
        if isinstance(self.stage, DataStage):
            return min(shape.context, LONGEST_PROMPT + self.stage.max_new_tokens)
        assert isinstance(self.stage, TrainingStage)
        return min(shape.context, self.stage.max_length)


def default_dtype(cluster: Cluster) -> Dtype:
    return "bfloat16" if cluster.gpus else "float32"


def demand(case: Case, models: Models) -> Demand:
    stage, scores = case.stage, models.audits_scorer(case.stage)
    asked = stage.trainer.dtype if isinstance(stage, PpoSettings) else case.rollout.dtype
    dtype = asked or default_dtype(case.cluster)
    layout = lay_out(stage, scores, case.rollout, case.cluster, models.weight_bytes(stage, dtype))
    roles = _roles(case, models, len(layout.trainers)) if layout.trainers else []
    sampled = [shapes for names in _loaded_together(stage) if layout.rollout and (shapes := models.distinct(names))]
    return Demand(stage, case.rollout, case.cluster, case.rows, layout, roles, sampled, dtype)


def _loaded_together(stage: Stage) -> list[list[str]]:
    if isinstance(stage, EvaluateSettings):
        judges = list(stage.judge.models().values()) if stage.judge else []
        return [[stage.model], *([name] for name in stage.compare.values()), judges]
    return [sampled_by(stage)]


def _roles(case: Case, models: Models, ranks: int) -> list[Role]:
    stage, shape = case.stage, models.of(case.stage)
    complete = partial(
        defaults.complete, workers=ranks, dtype=default_dtype(case.cluster), on_gpu=case.cluster.gpus > 0
    )
    if not isinstance(stage, TrainingStage):
        sharded = complete(TrainerSettings(dtype=case.rollout.dtype, zero_stage=3 if ranks > 1 else 0))
        return [Role(shape, sharded, True, False, min(shape.context, LONGEST_PROMPT), 2 * case.rows)]

    own, tokens = complete(stage.trainer), min(stage.max_length, shape.context)
    roles = [Role(shape, own, stage.kind == "reward", True, tokens * (1 + (stage.shape == "rankings")), own.batch_size)]
    if not isinstance(stage, PpoSettings | DpoSettings):
        return roles

    def frozen(shape: ModelShape, dtype: Dtype | None, scores: bool) -> Role:
        settings = own.model_copy(update={"dtype": dtype or own.dtype})
        return Role(shape, settings, scores, False, tokens, getattr(stage, "episodes", 2 * own.batch_size))

    reward, reference = shape, stage.reference.model or stage.model
    if isinstance(stage, PpoSettings) and stage.reward_model:
        roles.append(frozen(reward := models.shape(stage.reward_model.model), stage.reward_model.dtype, scores=True))
    if not (own.lora and reference == stage.model and stage.reference.dtype in (None, own.dtype)):
        roles.append(frozen(models.shape(reference), stage.reference.dtype, scores=False))
    if isinstance(stage, PpoSettings) and stage.advantage == "gae":
        # A plan reads no tokenizer, so vocabularies of one size are taken to be the same.
        unnamed = reward if reward.vocabulary == shape.vocabulary else shape
        critic = models.shape(stage.critic.model) if stage.critic.model else unnamed
        roles.append(Role(critic, complete(stage.critic_trainer), True, True, tokens, own.batch_size))
    return roles
