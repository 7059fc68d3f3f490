"""The frozen model that PPO and DPO hold a policy near."""

from collections.abc import Callable
from functools import partial

import numpy as np

from charter.data_prep.errors import CharterError
from charter.training.models.loading import ModelSpec
from charter.training.roles import Learner, Role
from charter.training.settings import FrozenModel, TrainingStage
from charter.training.stages.loop import Workspace


class Reference:
    def __init__(self, stage: TrainingStage, given: FrozenModel, workspace: Workspace) -> None:
        self._start, self._dtype = workspace.models[stage.model], given.dtype
        self.folder = workspace.models[given.model or stage.model]
        if not self.folder.shares_tokens_with(self._start):
            raise CharterError(f"The reference, {self.folder.path}, must have the same tokenizer as the policy.")

    def load(self, policy: Learner) -> Callable[..., list[np.ndarray]]:
        """Returns its `read`. Under LoRA the policy's own frozen base serves, if that is the same model."""
        settings, dtype = policy.settings, self._dtype or policy.settings.dtype
        if settings.lora and (self.folder.path, dtype) == (self._start.path, settings.dtype):
            return partial(policy.read, base=True)
        return Role(policy.group, "reference", ModelSpec(self.folder.path, "vocabulary", dtype), settings).read
