"""What `charter run` prints at its end: answers side by side, the before-and-after table, and where the results are."""

import logging
import shlex
from collections import defaultdict
from collections.abc import Iterator
from itertools import islice

from charter.launch.folder.files import rows
from charter.launch.folder.history import Run, read_run
from charter.launch.folder.run_folder import RunFolder
from charter.launch.report import caveats
from charter.launch.report.examples import compared
from charter.launch.report.page import existing_report
from charter.launch.report.tables.evaluation_tables import before_and_after, whole_models
from charter.launch.report.terminal import comparison, labelled_texts, paragraph, side_by_side

_PROMPTS = 8

log = logging.getLogger(__name__)


def closing_words(folder: RunFolder, until: str | None) -> Iterator[str]:
    """Stages after `until` are left out: what the folder has of them may come from other settings."""
    try:
        run = read_run(folder)
        yield from _shown(run)
        yield from _evidence(run)
    except Exception as error:  # The work is done, and the user must still learn where it is.
        log.warning("The results could not be printed: %r", error)

    yield f"The run is in {folder.path}"
    if report := existing_report(folder):
        yield f"The report is in {report}"
    if policy := folder.policy(until):
        yield f"The model is in {policy}"
        yield f"Talk to it: charter chat {shlex.quote(str(policy))}"
    elif stages := folder.stages(until):
        made = [name for name, kind in stages.items() if kind not in ("audit", "evaluate")] or list(stages)
        model = folder.path / made[-1] / "model"
        yield f"The model is in {model}" if model.exists() else f"The records are in {model.with_name('data.jsonl')}"


def _shown(run: Run) -> Iterator[str]:
    paths = {stage.name: stage.path for stage in run.done()}
    answers: dict[tuple[str, str], dict[str, str]] = defaultdict(dict)
    for title, name in run.recipe["show"].items():
        if name in paths:
            for record in rows(paths[name] / "data.jsonl"):
                key = record["id"], record["messages"][-1]["content"]
                answers[key][title] = record["samples"][0]
    yield from (labelled_texts(prompt, texts) for (_, prompt), texts in answers.items())


def _evidence(run: Run) -> Iterator[str]:
    """The answers come first, so that the table is what stays on the screen."""
    for stage in run.done("evaluate"):
        for row in islice(rows(stage.path / "data.jsonl"), _PROMPTS):
            yield side_by_side(compared(row, whole_models(stage.results))) + "\n"
    for stage in run.done("evaluate"):
        table = before_and_after(stage.results)
        yield paragraph(f"{table.title} ({stage.name})") + "\n"
        yield from (part + "\n" for part in comparison(table))
        yield paragraph(table.note) + "\n"

    notes = [paragraph(caveats.audit_line(stage), "Audit ") for stage in run.done("audit")]
    if run.done("audit", "label", "ppo"):
        notes.append(paragraph(caveats.gate(run)))
    notes += [paragraph(f"{name}: {warning}", "Warning: ") for name, warning in caveats.warnings(run.done())]
    if notes:
        yield "\n".join([*notes, ""])
