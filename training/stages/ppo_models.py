"""PPO's four models, checked against each other and loaded."""

from functools import partial

from charter.data_prep.errors import CharterError
from charter.data_prep.records import Record
from charter.training.models.loading import ModelSpec
from charter.training.roles import Learner, Role
from charter.training.settings import PpoSettings
from charter.training.stages.loop import Workspace


class PpoModels:
    """The reference and the critic read the policy's own tokens. The reward model reads text, so it may differ."""

    def __init__(self, settings: PpoSettings, workspace: Workspace) -> None:
        folders = {key.removesuffix(".model"): workspace.models[name] for key, name in settings.models().items()}
        policy, reward = folders["model"], folders["reward_model"]
        reference = folders.get("reference", policy)
        critic = folders.get("critic") or (reward if reward.shares_tokens_with(policy) else policy)
        for role, folder in {"reference": reference, "critic": critic}.items():
            if not folder.shares_tokens_with(policy):
                raise CharterError(f"The {role}, {folder.path}, must have the same tokenizer as the policy.")
        self.reward_folder, self._chat = reward, policy.chat
        context = min(settings.max_length, policy.context, reference.context, critic.context)
        self._prompt_limit, self._answer_limit = context - settings.max_new_tokens, settings.max_new_tokens

        group, trainer, seed = workspace.trainers, settings.trainer, settings.seed
        spec = ModelSpec(reward.path, "score", settings.reward_model.dtype or trainer.dtype)
        self.reward = Role(group, "reward", spec, trainer)
        self.policy = Learner(group, "policy", ModelSpec(policy.path, "vocabulary", trainer.dtype, seed), trainer)
        dtype = settings.reference.dtype or self.policy.settings.dtype
        if trainer.lora and (reference.path, dtype) == (policy.path, self.policy.settings.dtype):
            self.read_reference = partial(self.policy.read, base=True)
        else:
            spec = ModelSpec(reference.path, "vocabulary", dtype)
            self.read_reference = partial(Role(group, "reference", spec, trainer).read)
        # A critic with no trained head starts by predicting 0, the mean of centred scores.
        spec = ModelSpec(critic.path, "score", settings.critic_trainer.dtype, seed, new_head_scale=0)
        self.critic = Learner(group, "critic", spec, settings.critic_trainer) if settings.advantage == "gae" else None
        self.learners = [self.policy, self.critic] if self.critic else [self.policy]

    def admit(self, prompt: Record) -> Record | str:
        """The prompt, if every model has room for it and an answer."""
        reward = self.reward_folder
        fits = len(self._chat.prompt(prompt.messages)) <= self._prompt_limit
        return (
            prompt
            if fits and len(reward.chat.prompt(prompt.messages)) < reward.context - self._answer_limit
            else "too_long"
        )
