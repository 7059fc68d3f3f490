"""`charter check`. What would stop a run is a problem, and what a run would only drop or warn of is a warning."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from logging.handlers import BufferingHandler
from pathlib import Path
from typing import Any

from charter.data_prep.chat import ChatFormat
from charter.data_prep.errors import CharterError, counted
from charter.data_prep.settings import DEFAULT_CONSTITUTION, GrowthStage
from charter.launch.check.lengths import check_lengths
from charter.launch.check.origins import origins
from charter.launch.check.rehearsal import Reader, Rehearsal
from charter.launch.check.tokenizer import PlainTokenizer
from charter.launch.inputs import Inputs, warn_of_tags
from charter.launch.inputs.hub import FoundModel
from charter.launch.inputs.usable import vet_here
from charter.launch.recipe import Recipe, read_recipe
from charter.launch.recipe.audits import measures
from charter.launch.recipe.constitutions import borrows
from charter.launch.recipe.problems import Problems
from charter.launch.run.lineage_warnings import overlap_warning
from charter.training.evaluation.settings import EvaluateSettings
from charter.training.evaluation.wording import overlap
from charter.training.models.config import read_json
from charter.training.settings import PretrainSettings, TrainingStage

log = logging.getLogger(__name__)


def check(name: str, overrides: Sequence[str] = ()) -> list[str]:
    """Lines on what the recipe reads, and warnings. With any problem, one error has all the problems and warnings."""
    problems = Problems()
    gone: dict[str, set[str]] = {}
    with _gathered_warnings() as gathered:
        recipe, mended = read_recipe(name, overrides, problems)
        inputs = Inputs(recipe, Path("check"))
        inputs.survey(recipe.names(), problems, trial=True)
        readers = _readers(vet_here(recipe, inputs.found_models, problems), problems)
        for own, stage in recipe.stages.items():
            if measures(stage):
                _warn_of_overlap(own, recipe, inputs)
            # A mended stage has defaults in place of what its user meant, so its limits are unknown.
            if own not in mended and not isinstance(stage, GrowthStage | PretrainSettings):
                _check_rows(own, recipe, inputs, readers, gone, problems)
    warnings = list(dict.fromkeys(f"Warning: {record.getMessage()}" for record in gathered))
    if found := problems.lines():
        raise CharterError("\n".join([f"{name} has {counted(len(found), 'problem')}.", *found, *warnings]))
    verdict = f"No problems, and {counted(len(warnings), 'warning')}." if warnings else "No problems."
    return [*_contents(recipe, inputs), *warnings, verdict]


def _readers(models: dict[str, FoundModel], problems: Problems) -> dict[str, Reader]:
    readers = {}
    for name, model in models.items():
        folder = model.folder
        config = read_json(folder / "config.json")
        context = config.get("max_position_embeddings") or config.get("n_positions")
        if not context or not (folder / "tokenizer.json").exists():
            log.warning("Lengths are not checked for %s, which lacks a tokenizer.json or states no context.", name)
            continue
        with problems.at():
            tokenizer: Any = PlainTokenizer(name, folder)
            readers[name] = Reader(name, ChatFormat(tokenizer), context)
    return readers


def _check_rows(
    name: str, recipe: Recipe, inputs: Inputs, readers: dict[str, Reader], gone: dict[str, set[str]], problems: Problems
) -> None:
    stage = recipe.stages[name]
    try:
        constitution = inputs.constitution_of(stage)
        prompted = inputs.prompts_in(stage) if isinstance(stage, EvaluateSettings) else {}
    except CharterError:  # The survey has reported it.
        return
    rows = list(origins(name, recipe, inputs))
    if constitution:
        warn_of_tags(stage, (record for origin in rows for record in origin.records), constitution)
    starts = {model: recipe.start_of(model) for model in stage.models().values()}
    own = {model: readers[start] for model, start in starts.items() if start in readers}
    if own:
        rehearsal = Rehearsal(stage, own, constitution, inputs.audits_scorer(stage), prompted)
        try:
            for warning in check_lengths(name, rehearsal, rows, gone):
                log.warning("stages.%s: %s", name, warning)
        except CharterError as error:
            problems.add(f"stages.{name}: {error}")


def _warn_of_overlap(name: str, recipe: Recipe, inputs: Inputs) -> None:
    learners = [
        own for own in sorted(inputs.lineage(recipe.stages[name])) if isinstance(recipe.stages[own], TrainingStage)
    ]
    trained_on = (row.opener for own in learners for origin in origins(own, recipe, inputs) for row in origin.records)
    asked = (row.opener for origin in origins(name, recipe, inputs) if not origin.through for row in origin.records)
    shared = overlap(asked, trained_on)
    if shared["examples"]:
        example = shared["examples"][0][0][:80]
        warning = overlap_warning(shared, "will be")
        log.warning("stages.%s: its data overlaps the training data. %s One is %r.", name, warning, example)


def _contents(recipe: Recipe, inputs: Inputs) -> Iterator[str]:
    for name, stage in recipe.stages.items():
        parts = []
        for sources, shape in stage.sources().values():
            for source in sources:
                if source.source in recipe.stages:
                    parts.append(f"the stage {source.source}")
                elif records := inputs.outside_records(source, shape):
                    parts.append(f"{counted(len(records), 'row')} of {source.source}")
                else:
                    parts.append(f"{source.source}, on the Hub")
        constitution = inputs.constitution_of(stage)
        unjudged = isinstance(stage, EvaluateSettings) and not stage.judge
        if constitution and not unjudged and not inputs.audits_scorer(stage):
            parts.append(counted(len(constitution.principles), "principle"))
            parts += [f"examples borrowed from {DEFAULT_CONSTITUTION}"] * borrows(stage)
        yield f"{name} reads {'; '.join(parts)}"
    for name, model in inputs.found_models.items():
        size = model.bytes_to_download
        yield f"{name} is {size / 1e9:.1f} GB to download" if size else f"{name} is on this machine"


@contextmanager
def _gathered_warnings() -> Iterator[list[logging.LogRecord]]:
    """The readers log theirs, as they do in a run."""
    logger, handler = logging.getLogger("charter"), BufferingHandler(capacity=2**62)
    before = logger.handlers, logger.propagate, logger.level
    logger.handlers, logger.propagate = [handler], False
    logger.setLevel(logging.WARNING)
    try:
        yield handler.buffer
    finally:
        logger.handlers, logger.propagate, level = before
        logger.setLevel(level)
