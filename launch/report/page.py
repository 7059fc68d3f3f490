"""report.html: one file that needs nothing else, and may fetch nothing."""

import hashlib
from base64 import b64encode
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from charter.configs import FOLDER, shipped
from charter.data_prep.errors import CharterError
from charter.launch.folder.history import Run, read_run, without_paths
from charter.launch.folder.run_folder import RunFolder
from charter.launch.report import caveats
from charter.launch.report.examples import galleries
from charter.launch.report.exhibits import exhibits
from charter.launch.report.plots import yields
from charter.launch.report.plots.curves import TRAINING, curve_plots
from charter.launch.report.tables import run_tables
from charter.launch.report.tables.evaluation_tables import stock_phrases
from charter.training.checkpoints import atomically
from charter.training.evaluation.settings import GATE

_SIGNATURE = b'<meta name="generator" content="Charter">'
_EXAMPLES_ORDER = {"revise": 0, "self_align": 0, "label": 1, "audit": 2, "evaluate": 3}


def write_report(folder: RunFolder) -> Path:
    """Write the folder's report.html from what the folder holds, and return its path."""
    run, path = read_run(folder), folder.path / "report.html"
    if path.exists() and not existing_report(folder):
        raise CharterError(f"{path} was not written by Charter. Move it, and run: charter report {folder.path}")
    page = _render(run).encode(errors="replace")
    with atomically(path) as scratch:
        scratch.write_bytes(page)
    return path


def existing_report(folder: RunFolder) -> Path | None:
    """The folder's report.html, if it has one that Charter wrote."""
    if not (path := folder.path / "report.html").is_file():
        return None
    with path.open("rb") as file:
        return path if _SIGNATURE in file.read(512) else None


def _render(run: Run) -> str:
    templates = Environment(
        loader=FileSystemLoader(FOLDER / "templates"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters["base64"] = lambda content: b64encode(content).decode()
    templates.filters["sha256"] = lambda text: hashlib.sha256(text.encode()).digest()
    templates.filters["model_name"] = lambda name: without_paths(name, "model")
    done, evaluations = run.done(), run.done("evaluate")
    by_interest = sorted(done, key=lambda stage: _EXAMPLES_ORDER.get(stage.kind, len(_EXAMPLES_ORDER)))
    return templates.get_template("report.jinja").render(
        style=shipped("templates")["report_style"].read_text(encoding="utf-8"),
        script=shipped("templates")["report_filter"].read_text(encoding="utf-8"),
        run=run,
        gate=caveats.gate(run),
        threshold=f"{GATE:.0%}",
        warnings=caveats.warnings(done),
        evaluations=[(stage, exhibits(stage), stock_phrases(stage.results)) for stage in evaluations],
        audits=[(stage, exhibits(stage), caveats.audit_sentence(stage)) for stage in run.done("audit")],
        curves=[(stage, *curve_plots(stage)) for stage in run.stages if stage.kind in TRAINING],
        yields=[(stage, exhibits(stage)) for stage in run.done(*yields.KINDS)],
        stages=run_tables.stages(run),
        principles=run_tables.principles(done),
        drops=run_tables.drops(done),
        overlap=[run_tables.overlap(done), run_tables.overlap_examples(done)],
        galleries=[gallery for stage in by_interest for gallery in galleries(stage) if gallery.examples],
    )
