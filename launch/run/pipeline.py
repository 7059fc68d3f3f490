"""Running a recipe: each stage in turn, unless the run folder already has it."""

import logging
import threading
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from charter.data_prep.errors import CharterError
from charter.data_prep.settings import GenerateSettings, Stage
from charter.launch.cluster.settings import Cluster
from charter.launch.console import StageProgress
from charter.launch.folder.history import StageRecord
from charter.launch.folder.notes import write_principles, write_progress
from charter.launch.folder.run_folder import RunFolder
from charter.launch.inputs import Inputs, StageInputs
from charter.launch.inputs.usable import vet_here
from charter.launch.recipe import Recipe
from charter.launch.report.card import write_cards
from charter.launch.report.exhibits import exhibits
from charter.launch.report.page import write_report
from charter.launch.run.changes import Changes
from charter.launch.run.gate import check_gate
from charter.launch.run.journal import StageJournal
from charter.launch.tracking import Tracker
from charter.training.checkpoints import Paused

if TYPE_CHECKING:
    from charter.launch.run.execution import Executor

log = logging.getLogger(__name__)


def run_recipe(
    recipe: Recipe,
    out: Path,
    until: str | None = None,
    cluster: Cluster | None = None,
    pause: threading.Event | None = None,
) -> RunFolder:
    """Once `pause` is set, the run raises Paused at the next point where it has saved some work."""
    names, folder, pause = recipe.names(until), RunFolder(out), pause or threading.Event()
    inputs = Inputs(recipe, folder.path)
    inputs.fetch(names, vet_here)
    # These take seconds to import, so they wait until the settings and files are known to be good.
    from charter.launch.run.execution import Executor

    executor = Executor(recipe, folder.path, inputs, cluster)
    audits: dict[str, Any] = {}
    changes = Changes(folder)
    with (
        folder.claim(recipe),
        _reported(folder, changes) as reached,
        closing(Tracker(recipe.wandb, folder.path)) as tracker,
        closing(executor),
    ):
        for name in names:
            found = inputs.of(recipe.stages[name])
            if superseded := folder.open_stage(name, recipe.stages[name], found.digests):
                with _inessential("The earlier report"):
                    changes.note(superseded, found.constitution)
            reached.append(name)
            write_progress(folder, reached)
            if found.constitution:
                write_principles(folder.path / name, found.constitution)
            if folder.is_done(name):
                log.info("%s: already done", name)
            else:
                check_gate(recipe.stages[name], audits, recipe.audits)
                _run_stage(name, recipe.stages[name], found, executor, folder, tracker, pause)
                with _inessential("The model cards"):
                    write_cards(folder)
                if pause.is_set() and name != names[-1]:
                    raise Paused
            folder.clear_scratch(name)
            if isinstance(stage := recipe.stages[name], GenerateSettings) and stage.sheet:
                folder.offer_sheet(name, stage.n)
            if recipe.stages[name].kind == "audit":
                audits[name] = folder.summary(name)["results"]
    return folder


@contextmanager
def _reported(folder: RunFolder, changes: Changes) -> Iterator[list[str]]:
    """Yields a list for the names of the stages that the run reaches, and writes its report however it ends."""
    reached: list[str] = []
    write_progress(folder, reached)
    with _inessential("The report"):
        changes.withdraw_report()
    try:
        yield reached
    except BaseException as error:
        cause = str(error) if isinstance(error, CharterError | OSError) else repr(error)
        interrupted = isinstance(error, Paused) or not isinstance(error, Exception)
        with _inessential("The report"):
            write_progress(folder, reached, "It was interrupted." if interrupted else cause)
            log.info("The report is in %s", write_report(folder))
        raise
    with _inessential("The model cards"):
        write_cards(folder)
    with _inessential("The report"):
        write_report(folder)


@contextmanager
def _inessential(what: str) -> Iterator[None]:
    """A fault in describing a run must neither stop it nor take the place of its own error."""
    try:
        yield
    except Exception as error:
        log.warning("%s could not be written: %s", what, error if isinstance(error, CharterError) else repr(error))


def _run_stage(
    name: str,
    stage: Stage,
    inputs: StageInputs,
    executor: "Executor",
    folder: RunFolder,
    tracker: Tracker,
    pause: threading.Event,
) -> None:
    summary: dict[str, Any] = {"kind": stage.kind, "status": "stopped"}
    log.info("%s: starting on %d rows", name, len(inputs.data.records))
    started = time.monotonic()
    work = executor.prepare(name, inputs)  # Before W&B looks for its login: HOME is changed while Ray starts.
    tracker.start(name, stage.model_dump(mode="json"))
    try:
        with closing(StageProgress(name)) as progress:
            outcome = work(StageJournal(folder.path / name, tracker, progress, pause))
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
        summary["time"] = executor.time_spent(summary["seconds"])
        folder.write_summary(name, summary)
        if tracker.is_on and summary["status"] == "done":
            with _inessential("W&B's tables and plots"):
                tracker.show(exhibits(StageRecord(name, folder.path / name, stage, summary)))
        tracker.finish(summary)

    facts = [f"kept {outcome.counts['kept']}"]
    facts += [f"dropped {count} {reason}" for reason, count in summary["drops"].items()]
    facts += [f"{key} {value:.3g}" for key, value in outcome.results.items() if isinstance(value, float)]
    log.info("%s: done in %.0f s (%s)", name, summary["seconds"], ", ".join(facts))
    for warning in outcome.results.get("warnings", []):
        log.warning("%s: %s", name, warning)
