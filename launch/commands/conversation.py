"""Talking to a model, in this process."""

from pathlib import Path

from pydantic import ValidationError

from charter.data_prep.errors import CharterError, explain
from charter.data_prep.generator import Request
from charter.data_prep.records import Message, assistant, derive_seed, user
from charter.data_prep.settings import Sampling
from charter.launch.folder.run_folder import RunFolder
from charter.launch.inputs.hub import find_model
from charter.training.rollout.native import NativeGenerator
from charter.training.settings import RolloutSettings


class Conversation:
    def __init__(self, model: str, temperature: float, max_new_tokens: int, seed: int) -> None:
        try:
            self._sampling = Sampling(temperature=temperature, max_new_tokens=max_new_tokens)
        except ValidationError as error:
            raise CharterError(explain(error)) from None
        self._generator = NativeGenerator(_policy_in(find_model(model)), RolloutSettings())
        self._seed = seed
        self.messages: list[Message] = []

    def say(self, text: str) -> str:
        """Add a user turn, and return the model's answer."""
        messages = [*self.messages, user(text)]
        request = Request(messages, derive_seed(self._seed, len(messages)))
        (sample,) = self._generator.sample([request], self._sampling)
        if sample.finish == "too_long":
            raise CharterError("The conversation is longer than the model's context.")
        if sample.finish == "template_refused":
            raise CharterError("The model's chat template refuses this conversation.")
        self.messages = [*messages, assistant(sample.text)]
        return sample.text


def _policy_in(folder: Path) -> Path:
    """The model in a model folder, a stage's folder or a run folder."""
    if (folder / "stage.json").exists():
        return folder / "model"
    run = RunFolder(folder)
    if (folder / "config.json").exists() or run.recipe() is None:
        return folder
    if policy := run.policy():
        return policy
    raise CharterError(f"The run in {folder} has not finished training a model that can chat.")
