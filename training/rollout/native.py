"""The `native` Generator: a stock transformers model, in this process."""

from pathlib import Path

from charter.training import hardware
from charter.training.models.folder import ModelFolder
from charter.training.models.loading import ModelSpec, load_model
from charter.training.rollout.chat import ChatGenerator
from charter.training.rollout.engine import Engine
from charter.training.settings import RolloutSettings


class NativeGenerator(ChatGenerator):
    def __init__(self, path: Path, settings: RolloutSettings, memory_share: float = 1) -> None:
        model = load_model(ModelSpec(path, "vocabulary", settings.dtype))
        fixed = (settings.cache_gb or 0) * 2**30
        engine = Engine(model, settings.max_batch, lambda: int(memory_share * (fixed or hardware.cache_bytes())))
        super().__init__(ModelFolder(path), engine)
        self.forget = engine.forget
        """Empties the prefix cache."""
