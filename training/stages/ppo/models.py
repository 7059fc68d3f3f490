"""PPO's models, checked against each other and loaded."""

from charter.data_prep.errors import CharterError
from charter.data_prep.records import Record
from charter.training.models.loading import ModelSpec
from charter.training.roles import Learner, Role
from charter.training.settings import PpoSettings
from charter.training.stages.loop import Workspace
from charter.training.stages.reference import Reference


class PpoModels:
    """The reference and the critic read the policy's own tokens. The reward model reads text, so it may differ."""

    def __init__(self, settings: PpoSettings, workspace: Workspace) -> None:
        folders = {key: workspace.models.get(name) for key, name in settings.models().items()}
        policy, reward = workspace.models[settings.model], folders.get("reward_model.model")
        reference = Reference(settings, settings.reference, workspace)
        critic = folders.get("critic.model") or (reward if reward and reward.shares_tokens_with(policy) else policy)
        if not critic.shares_tokens_with(policy):
            raise CharterError(f"The critic, {critic.path}, must have the same tokenizer as the policy.")
        self.reward_folder, self.chat, self._answer_limit = reward, policy.chat, settings.max_new_tokens
        self.context = min(settings.max_length, policy.context, reference.folder.context, critic.context)

        group, trainer, seed = workspace.trainers, settings.trainer, settings.seed
        self.reward = None
        if reward and settings.reward_model:
            spec = ModelSpec(reward.path, "score", settings.reward_model.dtype or trainer.dtype)
            self.reward = Role(group, "reward", spec, trainer)
        self.policy = Learner(group, "policy", ModelSpec(policy.path, "vocabulary", trainer.dtype, seed), trainer)
        self.read_reference = reference.load(self.policy)
        # A critic with no trained head starts by predicting 0, the mean of centred scores.
        spec = ModelSpec(critic.path, "score", settings.critic_trainer.dtype, seed, new_head_scale=0)
        self.critic = Learner(group, "critic", spec, settings.critic_trainer) if settings.advantage == "gae" else None
        self.learners = [self.policy, self.critic] if self.critic else [self.policy]

    def admit(self, prompt: Record) -> Record | str:
        """The prompt, if every model has room for it and an answer."""
        rooms = [(self.chat, self.context)]
        rooms += [(self.reward_folder.chat, self.reward_folder.context - 1)] if self.reward_folder else []
        fits = all(len(chat.prompt(prompt.messages)) + self._answer_limit <= room for chat, room in rooms)
        return prompt if fits else "too_long"
