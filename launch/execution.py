"""Handing each kind of stage the workers that it needs."""

from functools import cache, partial
from pathlib import Path
from typing import Any

from charter.data_prep.errors import CharterError
from charter.data_prep.settings import DataStage
from charter.data_prep.stages.generate import generate
from charter.data_prep.stages.label import label
from charter.data_prep.stages.revise import revise
from charter.launch.inputs import StageInputs
from charter.launch.recipe import Recipe
from charter.launch.runtime.embedded import Runtime
from charter.launch.shards import run_in_shards
from charter.training.models.folder import ModelFolder
from charter.training.rollout.worker import RolloutWorker
from charter.training.settings import PpoSettings, TrainingStage
from charter.training.stages.loop import Journal, Outcome, Workspace
from charter.training.stages.ppo import ppo
from charter.training.stages.reward import reward
from charter.training.stages.sft import sft
from charter.training.trainer import Trainer

_STAGES: dict[str, Any] = {"generate": generate, "revise": revise, "label": label, "sft": sft, "reward": reward}


class Executor:
    def __init__(self, recipe: Recipe, run: Path, outside_models: dict[str, Path]) -> None:
        self._recipe, self._run = recipe, run
        self._folder = cache(ModelFolder)
        _check_models(recipe, {name: self._folder(path) for name, path in outside_models.items()})
        self._runtime = Runtime(run / "logs")

    def close(self) -> None:
        self._runtime.close()

    def start_workers(self, name: str) -> None:
        """Start what the stage needs, unless it is running already."""
        stage = self._recipe.stages[name]
        if isinstance(stage, DataStage | PpoSettings):
            self._runtime.pool(self._recipe.rollout.workers)
        if isinstance(stage, TrainingStage):
            self._runtime.trainers(stage.trainer.workers)

    def execute(self, name: str, inputs: StageInputs, journal: Journal) -> Outcome:
        stage = self._recipe.stages[name]
        if isinstance(stage, DataStage):
            return self._write_data(stage, self._run / name, inputs, journal)
        assert isinstance(stage, TrainingStage)
        return self._train(stage, self._run / name, inputs, journal)

    def _write_data(self, stage: DataStage, folder: Path, inputs: StageInputs, journal: Journal) -> Outcome:
        pool = self._runtime.pool(self._recipe.rollout.workers)
        pool.each(RolloutWorker.load, inputs.models, self._recipe.rollout)
        principled = {"constitution": inputs.constitution} if inputs.constitution else {}
        work = partial(_STAGES[stage.kind], settings=stage, **principled)
        outcome = run_in_shards(work, inputs.data.records, stage, folder, pool, journal)
        pool.each(RolloutWorker.unload)
        return outcome

    def _train(self, stage: TrainingStage, folder: Path, inputs: StageInputs, journal: Journal) -> Outcome:
        trainers = self._runtime.trainers(stage.trainer.workers)
        models = {name: self._folder(path) for name, path in inputs.models.items()}
        workspace = Workspace(folder, models, trainers, journal)
        if isinstance(stage, PpoSettings):
            pool = self._runtime.pool(self._recipe.rollout.workers)
            outcome = ppo(inputs.data.records, stage, workspace, pool, self._recipe.rollout)
            pool.each(RolloutWorker.unload)
        else:
            outcome = _STAGES[stage.kind](inputs.data.records, stage, workspace)
        trainers.each(Trainer.unload)
        return outcome


def _check_models(recipe: Recipe, outside: dict[str, ModelFolder]) -> None:
    """Refuse an unusable model before the first stage, and not hours later when its own stage starts."""
    for folder in outside.values():
        _ = folder.stop_ids  # Reads its tokenizer and chat template.
    for stage in recipe.stages.values():
        name = stage.models().get("reward_model.model", "")
        made_otherwise = name in recipe.stages and recipe.stages[name].kind != "reward"
        if made_otherwise or (name in outside and not outside[name].is_reward_model):
            raise CharterError(f"reward_model: '{name}' is not a trained reward model.")
