"""A run as its folder records it, without the stages that an earlier run left there."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from charter.data_prep.settings import Stage
from charter.launch.folder.files import rows
from charter.launch.folder.notes import read_principles, read_progress
from charter.launch.folder.run_folder import RunFolder, changed_keys
from charter.launch.recipe import KINDS

_PATH_KEYS = {"model", "critic", "tagger", "writer", "constitution", "source", "data_dir", "file"}


@dataclass(frozen=True)
class StageRecord:
    name: str
    path: Path
    settings: Stage
    summary: dict[str, Any]

    @property
    def kind(self) -> str:
        return self.settings.kind

    @property
    def status(self) -> str:
        return self.summary.get("status", "unfinished")

    @property
    def results(self) -> dict[str, Any]:
        return self.summary.get("results", {})

    @property
    def principles(self) -> dict[str, str]:
        return read_principles(self.path)

    @property
    def reads(self) -> set[str]:
        """The names of its models and data sources, some of which are earlier stages."""
        sources = (source.source for given, _ in self.settings.sources().values() for source in given)
        return {*self.settings.models().values(), *sources}


@dataclass(frozen=True)
class Run:
    name: str
    recipe: dict[str, Any]
    stages: list[StageRecord]
    error: str | None

    @property
    def unreached(self) -> list[str]:
        return list(self.recipe["stages"])[len(self.stages) :]

    def done(self, *kinds: str) -> list[StageRecord]:
        """The finished stages of these kinds, or of any kind."""
        return [stage for stage in self.stages if stage.status == "done" and (stage.kind in kinds or not kinds)]


def read_run(folder: RunFolder) -> Run:
    recipe = folder.require_recipe()
    stages = []
    for name, given in recipe["stages"].items():
        if not (folder.path / name / "stage.json").exists():
            break
        settings = KINDS[given["kind"]].model_validate(given)
        stages.append(StageRecord(name, folder.path / name, settings, folder.summary(name)))
        if stages[-1].status != "done":
            break
    if progress := read_progress(folder):
        reached = [stage for stage in stages if stage.name in progress["reached"]]
        return Run(folder.path.name, recipe, reached, progress["error"])
    consistent = list(_consistent(stages))
    return Run(folder.path.name, recipe, consistent, consistent[-1].summary.get("error") if consistent else None)


def without_paths(settings: Any, key: str = "") -> Any:
    """The settings, with each local file known by its name alone."""
    if isinstance(settings, dict):
        return {own: without_paths(item, "model" if key == "compare" else own) for own, item in settings.items()}
    if isinstance(settings, list):
        return [without_paths(item, key) for item in settings]
    if key in _PATH_KEYS and isinstance(settings, str) and settings.startswith(("/", "~")):
        is_home = Path(settings) == Path.home() or str(Path(settings).parent) in ("/home", "/Users", ".")
        return "a local folder" if is_home else Path(settings).name
    return settings


def _consistent(stages: list[StageRecord]) -> Iterator[StageRecord]:
    """For a folder that does not say how far its run got: the stages up to the first that shows signs of being stale.

    It has other settings than the recipe, saw an input differently from an earlier stage, or predates what it reads.
    """
    ended: dict[str, float] = {}
    digests: dict[object, str] = {}
    for stage in stages:
        saved = json.loads((stage.path / "stage.json").read_bytes())
        wanted = type(stage.settings).model_validate(without_paths(stage.settings.model_dump(mode="json")))
        if changed_keys({"settings": without_paths(saved["settings"]), "inputs": {}}, wanted, {}):
            return
        named: dict[str, object] = dict(stage.settings.models())
        if constitution := getattr(stage.settings, "constitution", None):  # Its digest covers tags only for a tagger.
            named["constitution"] = constitution, any(key.endswith("tagger") for key in named)
        if any(digests.setdefault(named[key], seen) != seen for key, seen in saved["inputs"].items() if key in named):
            return
        if last := max((line.get("time", 0) for line in rows(stage.path / "metrics.jsonl")), default=0):
            if any(ended.get(name, 0) > last for name in stage.reads):
                return
            ended[stage.name] = last
        yield stage
