"""Finding what a stage's settings name: an earlier stage, a shipped file, a local path or a Hub repository."""

import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

from charter.data_prep.constitution import Constitution
from charter.data_prep.hub import NotDownloaded
from charter.data_prep.readers.places import locate_source
from charter.data_prep.readers.sources import mix, read_source
from charter.data_prep.records import Output, Record, digest
from charter.data_prep.settings import API, DataStage, SelfAlignSettings, Shape, Source, Stage
from charter.launch.inputs.digests import model_digest, records_digest
from charter.launch.inputs.hub import FoundModel, find_model, look_up_model
from charter.launch.inputs.principles import constitution_of, warn_of_tags
from charter.launch.recipe import Recipe
from charter.launch.recipe.audits import audits_scorer
from charter.launch.recipe.constitutions import read_named, uses_tagger
from charter.launch.recipe.problems import Problems
from charter.training.evaluation.settings import EvaluateSettings
from charter.training.settings import Location, PpoSettings, TrainingStage
from charter.training.stages.ppo.functions import load_function
from charter.training.stages.ppo.guard import snapshots

Vet = Callable[[Recipe, Mapping[str, FoundModel], Problems], object]
"""Adds the problems that a model's small files show, before its weights are downloaded."""

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class StageInputs:
    sources: dict[str, Output[Record]]
    """The records, by the key that names them."""
    models: dict[str, Location]
    constitution: Constitution | None
    digests: dict[str, str]
    """What each input holds, by the dotted key that names it. A file that is only moved keeps its digest."""

    @property
    def data(self) -> Output[Record]:
        return self.sources["data"]


class Inputs:
    def __init__(self, recipe: Recipe, run: Path) -> None:
        self._stages, self._rollout, self._api, self._run = recipe.stages, recipe.rollout, recipe.api, run
        self._recipe = recipe
        self._sources: dict[tuple[Source, Shape], Output[Record]] = {}
        self._models: dict[str, Path] = {}
        self.found_models: dict[str, FoundModel] = {}
        self.constitution_of = partial(constitution_of, read=cache(read_named))
        """A file is read once, so an edit during a run cannot give a judge other principles than its audit had."""

    def fetch(self, names: list[str], vet: Vet | None = None) -> None:
        """Read or download everything that comes from outside the run, so that a mistake shows before any work."""
        self.survey(names, problems := Problems())
        if vet:
            vet(self._recipe, self.found_models, problems)
        problems.raise_any()
        self._models = {name: find_model(name) for name in self.found_models}

    def survey(self, names: list[str], problems: Problems, trial: bool = False) -> None:
        """Read the stages' files and look up their models, but download no weights, nor much data in a `trial`."""
        sources: dict[tuple[Source, Shape], str] = {}
        models: dict[str, str] = {}
        for name in names:
            stage = self._stages[name]
            with problems.at(f"stages.{name}.constitution"):
                self.constitution_of(stage)
            for function in getattr(stage, "reward_function", ()):
                with problems.at(f"stages.{name}"):
                    load_function(function.file, function.name)
            for key, (given, shape) in stage.sources().items():
                for source in (source for source in given if source.source not in self._stages):
                    sources.setdefault((source, shape), f"stages.{name}.{key}")
                    self._refuse_own_output(name, source.source, problems)
            for key, model in stage.models().items():
                if model not in self._stages and not model.startswith(API):
                    models.setdefault(model, f"stages.{name}.{key}")
                    self._refuse_own_output(name, model, problems)
        for (source, shape), place in sources.items():
            with problems.at(place):
                try:
                    self._sources[source, shape] = read_source(source, locate_source(source.source), shape, trial)
                except NotDownloaded as error:
                    if not trial:
                        raise
                    log.warning("Rows are not checked, since %s", error)
        for model, place in models.items():
            with problems.at(place):
                self.found_models[model] = look_up_model(model)

    def outside_records(self, source: Source, shape: Shape) -> Sequence[Record]:
        """Those that the survey read, if it did."""
        return self._sources.get((source, shape), Output()).records

    def outside_models(self) -> dict[str, Path]:
        return self._models

    def audits_scorer(self, stage: Stage) -> bool:
        found = self.found_models.get(stage.model)
        return audits_scorer(stage, self._stages, found.folder if found else None)

    def of(self, stage: Stage) -> StageInputs:
        sources = {key: self._read(given, shape, stage.seed) for key, (given, shape) in stage.sources().items()}
        models = {name: self._place(name) for name in stage.models().values()}
        digests = {
            key: model_digest(place) if isinstance(place := models[name], Path) else digest(name, place.url)
            for key, name in stage.models().items()
        }
        digests |= {key: records_digest(output.records) for key, output in sources.items()}
        if isinstance(stage, PpoSettings) and stage.reward_function:
            codes = [(Path(own.file).read_bytes().hex(), own.name, own.weight) for own in stage.reward_function]
            digests["reward_function"] = digest(codes)
        if isinstance(stage, DataStage):
            digests["rollout.dtype"] = self._rollout.dtype or "auto"
        if isinstance(stage, EvaluateSettings):  # Snapshots, and the models' order, can change while no model does.
            kept = [snapshots(self._run / name) if name in self._stages else {} for name in stage.compare.values()]
            taken = [[(step, model_digest(path)) for step, path in own.items() if stage.snapshots] for own in kept]
            prompts = [own.model_dump(exclude_defaults=True) for own in self.prompts_in(stage).values()]
            digests["compare"] = digest(list(stage.compare), taken, *prompts)
        if constitution := self.constitution_of(stage):
            unused = set() if uses_tagger(stage) else {"tags"}
            digests["constitution"] = digest(constitution.model_dump(exclude_defaults=True, exclude=unused))
            warn_of_tags(stage, sources["data"].records, constitution)
        return StageInputs(sources, models, constitution, digests)

    def prompts_in(self, stage: EvaluateSettings) -> dict[str, Constitution]:
        """The constitution of each `self_align` stage that is compared."""
        compared = {name: self._stages.get(name) for name in stage.compare.values()}
        return {
            n: c
            for n, own in compared.items()
            if isinstance(own, SelfAlignSettings) and (c := self.constitution_of(own))
        }

    def trained_on(self, stage: Stage) -> Iterator[str]:
        """The first user turn of each row that the stage's models learned from in this run, however indirectly."""
        for name in self.lineage(stage):
            if isinstance(earlier := self._stages[name], TrainingStage):
                yield from (record.opener for record in self._read(earlier.data, earlier.shape, earlier.seed).records)

    def lineage(self, stage: Stage) -> set[str]:
        """The stages whose work goes into the stage's models."""
        found: set[str] = set()
        waiting = list(stage.models().values())
        while waiting:
            if (name := waiting.pop()) in self._stages and name not in found:
                found.add(name)
                waiting += [*self._stages[name].models().values(), *(s.source for s in self._stages[name].data)]
        return found

    def _place(self, model: str) -> Location:
        if isinstance(prompted := self._stages.get(model), SelfAlignSettings):
            model = prompted.model
        return self._api if model.startswith(API) else self._models.get(model, self._run / model / "model")

    def _read(self, sources: list[Source], shape: Shape, seed: int) -> Output[Record]:
        parts = [
            self._sources.get((source, shape)) or read_source(source, self._run / source.source / "data.jsonl", shape)
            for source in sources
        ]
        return mix(sources, parts, seed)

    def _refuse_own_output(self, stage: str, name: str, problems: Problems) -> None:
        if Path(name).is_absolute() and Path(name).is_relative_to(self._run / stage):
            problems.add(f"The stage '{stage}' would replace its own input, {name}. Choose another --out.")
