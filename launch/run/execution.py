"""Handing each kind of stage the workers that it needs."""

import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from charter.data_prep.records import Output
from charter.data_prep.settings import DataStage, GrowthStage, Stage
from charter.data_prep.stages.red_team import red_team
from charter.data_prep.stages.self_instruct import self_instruct
from charter.launch.cluster.layout import lay_out
from charter.launch.cluster.settings import Cluster
from charter.launch.inputs import Inputs, StageInputs
from charter.launch.plan import Models
from charter.launch.recipe import Recipe
from charter.launch.run.jobs import job_of
from charter.launch.run.lineage_warnings import add_warnings
from charter.launch.run.timing import STARTING, breakdown
from charter.launch.runtime.groups import Runtime
from charter.training.evaluation.audit import audit_judge, audit_reward_model
from charter.training.evaluation.evaluate import Contestant, evaluate
from charter.training.evaluation.settings import AuditSettings, EvaluateSettings
from charter.training.models.folder import ModelFolder
from charter.training.rollout.worker import RolloutWorker
from charter.training.settings import PpoSettings, RolloutSettings
from charter.training.stages.dpo import dpo
from charter.training.stages.loop import Journal, Outcome, Workspace
from charter.training.stages.ppo.guard import snapshots
from charter.training.stages.ppo.stage import Extras, ppo
from charter.training.stages.pretrain import pretrain
from charter.training.stages.reward import reward
from charter.training.stages.rounds import grow
from charter.training.stages.sft import sft
from charter.training.stages.shards import Shards
from charter.training.trainer import Trainer
from charter.training.workers import RolloutPool, TrainerGroup, WorkerLost, Workers

_STAGES: dict[str, Any] = {work.__name__: work for work in (self_instruct, red_team, pretrain, sft, reward, dpo)}


class Executor:
    def __init__(self, recipe: Recipe, run: Path, inputs: Inputs, cluster: Cluster | None) -> None:
        self._recipe, self._run, self._inputs = recipe, run, inputs
        self._folder = cache(ModelFolder)
        for path in inputs.outside_models().values():
            _ = self._folder(path).stop_ids  # A tokenizer that fails must do so now, and not hours later.
        self._runtime = Runtime(run, recipe.restarts, cluster)

    def close(self) -> None:
        self._runtime.close()

    def time_spent(self, seconds: float) -> dict[str, float]:
        """Of the `seconds` since the latest `prepare`."""
        return breakdown(self._runtime.waits, seconds)

    def prepare(self, name: str, inputs: StageInputs) -> Callable[[Journal], Outcome]:
        """Start the workers that the stage needs, unless they are running, and return its work."""
        stage = self._recipe.stages[name]
        scores = self._inputs.audits_scorer(stage)
        size = self._sampled_bytes(name, stage) if self._recipe.rollout.engine == "vllm" else 0
        layout = lay_out(stage, scores, self._recipe.rollout, self._runtime.cluster, size)
        began = time.monotonic()
        trainers, pool = self._runtime.groups(layout)
        started: list[Workers[object]] = [group for group in (trainers, pool) if group]
        for group in started:
            with suppress(WorkerLost):  # It died while idle, and has been replaced.
                group.each(id)
        self._runtime.waits.clear()
        self._runtime.waits[STARTING] = time.monotonic() - began
        rollout = self._recipe.rollout.model_copy(update={"tensor_parallel": layout.tensor_parallel})

        def unload() -> None:
            """A worker that dies here is replaced by one that holds nothing."""
            if trainers:
                with suppress(WorkerLost):
                    trainers.each(Trainer.unload)
            if pool:
                with suppress(WorkerLost):
                    pool.prepare(RolloutWorker.unload)

        def attempt(journal: Journal) -> Outcome:
            if trainers:
                return self._on_trainers(stage, self._run / name, inputs, journal, trainers, pool, rollout)
            assert isinstance(stage, DataStage) and pool
            return self._on_pool(stage, inputs, Shards(stage, self._run / name, pool, rollout, journal))

        def work(journal: Journal) -> Outcome:
            """After a death that the stage cannot make good, it starts again from what it has committed."""
            while True:
                try:
                    outcome = attempt(journal)
                    break
                except WorkerLost:  # The runtime counts the deaths, and raises another error at its limit.
                    unload()
            unload()
            add_warnings(outcome.results, stage, inputs, self._recipe, self._inputs)
            return outcome

        return work

    def _sampled_bytes(self, name: str, stage: Stage) -> int:
        """Counted as `charter plan` counts them, so that the two place the workers alike."""
        dtype = stage.trainer.dtype if isinstance(stage, PpoSettings) else self._recipe.rollout.dtype
        needed = {own: self._recipe.stages[own] for own in self._recipe.names(name)}
        return Models(self._recipe.model_copy(update={"stages": needed})).weight_bytes(stage, dtype or "bfloat16")

    def _on_pool(self, stage: DataStage, inputs: StageInputs, shards: Shards) -> Outcome:
        principled: dict[str, Any] = {"constitution": inputs.constitution} if inputs.constitution else {}
        if isinstance(stage, AuditSettings):
            return audit_judge(inputs.data.records, stage, models=inputs.models, shards=shards, **principled)
        if isinstance(stage, EvaluateSettings):
            data = {key: output.records for key, output in inputs.sources.items()}
            judges = {name: inputs.models[name] for name in stage.judge.models().values()} if stage.judge else {}
            contestants = self._contestants(stage, inputs)
            return evaluate(data, stage, contestants=contestants, judges=judges, shards=shards, **principled)
        if isinstance(stage, GrowthStage):
            return grow(_STAGES[stage.kind], inputs.data.records, stage, inputs.models[stage.model], shards)
        return shards.write_data(job_of(stage, inputs.constitution), inputs.data.records, inputs.models)

    def _on_trainers(
        self,
        stage: Stage,
        folder: Path,
        inputs: StageInputs,
        journal: Journal,
        trainers: TrainerGroup,
        pool: RolloutPool | None,
        rollout: RolloutSettings,
    ) -> Outcome:
        records: Sequence[Any] = inputs.data.records
        models = {name: self._folder(path) for name, path in inputs.models.items() if isinstance(path, Path)}
        workspace = Workspace(folder, models, trainers, journal)
        if isinstance(stage, AuditSettings):
            return audit_reward_model(records, stage, workspace, rollout.dtype)
        if isinstance(stage, PpoSettings) and pool:
            judges = {name: inputs.models[name] for name in stage.judges().values()}
            documents = inputs.sources.get("pretraining_data", Output()).records
            return ppo(records, stage, workspace, pool, rollout, Extras(judges, inputs.constitution, documents))
        return _STAGES[stage.kind](records, stage, workspace)

    def _contestants(self, stage: EvaluateSettings, inputs: StageInputs) -> list[Contestant]:
        contestants = [Contestant(stage.title, stage.model, inputs.models[stage.model])]
        prompts = self._inputs.prompts_in(stage)
        for title, model in stage.compare.items():
            if stage.snapshots and model in self._recipe.stages:
                contestants += [
                    Contestant(f"{title} step {step}", f"{model}/{step}", path, snapshot=True)
                    for step, path in snapshots(self._run / model).items()
                ]
            contestants.append(Contestant(title, model, inputs.models[model], prompt=prompts.get(model)))
        return contestants
