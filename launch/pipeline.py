"""Running a recipe: each stage in turn, unless the run folder already has it."""

import logging
import time
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Any

from charter.data_prep.errors import CharterError, suggest
from charter.launch.audits import check_gate
from charter.launch.console import StageProgress
from charter.launch.inputs import Inputs, StageInputs
from charter.launch.journal import StageJournal
from charter.launch.recipe import Recipe
from charter.launch.run_folder import RunFolder
from charter.launch.tracking import Tracker

if TYPE_CHECKING:
    from charter.launch.execution import Executor

log = logging.getLogger(__name__)


def run_recipe(recipe: Recipe, out: Path, until: str | None = None) -> RunFolder:
    names = list(recipe.stages)
    if until is not None:
        if until not in names:
            raise CharterError(f"The recipe has no stage '{until}'. {suggest(until, names)}")
        names = names[: names.index(until) + 1]
    folder = RunFolder(out)
    inputs = Inputs(recipe, folder.path)
    inputs.fetch(names)

    # These take seconds to import, so they wait until the settings and files are known to be good.
    from charter.launch.execution import Executor

    executor = Executor(recipe, folder.path, inputs)
    audits: dict[str, Any] = {}
    with folder.claim(recipe), closing(Tracker(recipe.wandb, folder.path)) as tracker, closing(executor):
        for name in names:
            found = inputs.of(recipe.stages[name])
            folder.open_stage(name, recipe.stages[name], found.digests)
            if folder.is_done(name):
                log.info("%s: already done", name)
            else:
                check_gate(recipe.stages[name], audits, recipe.audits)
                _run_stage(name, recipe.stages[name].model_dump(mode="json"), found, executor, folder, tracker)
            folder.clear_scratch(name)
            if recipe.stages[name].kind == "audit":
                audits[name] = folder.summary(name)["results"]
    return folder


def _run_stage(
    name: str, config: dict[str, Any], inputs: StageInputs, executor: "Executor", folder: RunFolder, tracker: Tracker
) -> None:
    summary: dict[str, Any] = {"kind": config["kind"], "status": "stopped"}
    log.info("%s: starting on %d rows", name, len(inputs.data.records))
    started = time.monotonic()
    work = executor.prepare(name, inputs)  # Before W&B looks for its login: HOME is changed while Ray starts.
    tracker.start(name, config)
    try:
        with closing(StageProgress(name)) as progress:
            outcome = work(StageJournal(folder.path / name, tracker, progress))
        summary |= {
            "status": "done",
            "counts": {"read": len(inputs.data.records), **inputs.data.counts, **outcome.counts},
            "drops": dict(inputs.data.drops + outcome.drops),
            "results": outcome.results,
        }
    except (CharterError, OSError) as error:
        summary |= {"status": "failed", "error": str(error)}
        raise CharterError(f"{name}: {error}") from error
    finally:
        summary["seconds"] = round(time.monotonic() - started, 2)
        tracker.finish(summary)
        folder.write_summary(name, summary)

    facts = [f"kept {outcome.counts['kept']}"]
    facts += [f"dropped {count} {reason}" for reason, count in summary["drops"].items()]
    facts += [f"{key} {value:.3g}" for key, value in outcome.results.items() if isinstance(value, float)]
    log.info("%s: done in %.0f s (%s)", name, summary["seconds"], ", ".join(facts))
    for warning in outcome.results.get("warnings", []):
        log.warning("%s: %s", name, warning)
