"""Model cards: a README.md in each exported model's folder, fit to be published with it."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import yaml
from jinja2 import Environment, StrictUndefined

from charter.configs import shipped
from charter.data_prep.readers.places import OWNER_AND_NAME
from charter.data_prep.records import digest
from charter.launch.folder.history import Run, StageRecord, read_run, without_paths
from charter.launch.folder.run_folder import RunFolder
from charter.launch.report import caveats
from charter.launch.report.plots.curves import TRAINING
from charter.launch.report.tables import run_tables
from charter.launch.report.tables.evaluation_tables import before_and_after
from charter.launch.report.tables.table import Cell, Table, printable
from charter.training.checkpoints import atomically
from charter.training.evaluation.settings import AuditSettings, EvaluateSettings

_METHODS = {"revise": "constitutional-ai", "label": "constitutional-ai", "self_align": "self-align"}
_SEAL = "\n<!-- Charter refreshes this card until it is edited. {} -->\n"


def write_cards(folder: RunFolder) -> None:
    run = read_run(folder)
    for stage in run.done(*TRAINING):
        path = stage.path / "model" / "README.md"
        if path.parent.is_dir() and not _is_edited(path):
            text = _render(run, stage)
            with atomically(path) as scratch:
                scratch.write_text(text + _SEAL.format(digest(text)), encoding="utf-8")


def _is_edited(path: Path) -> bool:
    if not path.exists():
        return False
    content = path.read_text(encoding="utf-8", errors="replace")
    text = content[: -len(_SEAL.format(digest("")))]
    return content != text + _SEAL.format(digest(text))


def _render(run: Run, stage: StageRecord) -> str:
    lineage = _lineage(run, stage)
    audits = [audit for audit in run.done("audit") if _audits_a_teacher(audit, lineage)]
    evaluations = [(other, title) for other in run.done("evaluate") if (title := _title_in(other, stage))]
    constitutions: dict[tuple[tuple[str, str], ...], list[str]] = {}
    for other in lineage:
        if getattr(other.settings, "constitution", None):
            constitutions.setdefault(tuple(other.principles.items()), []).append(other.name)
    base, earlier = stage.settings.model, {other.name: other for other in lineage}
    while base in earlier:
        base = earlier[base].settings.model
    front: dict[str, Any] = {
        "library_name": "transformers",
        "pipeline_tag": "text-classification" if stage.kind == "reward" else "text-generation",
        "tags": ["charter", *dict.fromkeys(_METHODS[other.kind] for other in lineage if other.kind in _METHODS)],
    }
    if OWNER_AND_NAME.fullmatch(base):
        front["base_model"] = base
    settings = {other.name: other.settings.model_dump(mode="json", exclude_none=True) for other in lineage}
    dumped = yaml.safe_dump(
        {name: without_paths(own) for name, own in settings.items()}, sort_keys=False, allow_unicode=True
    )

    templates = Environment(undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)
    templates.filters["text"] = _as_text
    return templates.from_string(shipped("templates")["model_card"].read_text(encoding="utf-8")).render(
        front=yaml.safe_dump(front, sort_keys=False),
        stage=stage,
        base=without_paths(base, "model"),
        outcome=run_tables.outcome(stage),
        evaluations=[(title, before_and_after(other.results)) for other, title in evaluations],
        warnings=caveats.warnings([*(other for other, _ in evaluations), *lineage, *audits]),
        gate=caveats.gate(run),
        audits=[caveats.audit_line(audit) for audit in audits],
        constitutions=constitutions,
        data=_data(lineage),
        settings=dumped,
        fence="`" * max([3, *(len(ticks) + 1 for ticks in re.findall("`+", dumped))]),
        versions=run.recipe.get("versions", {}),
    )


def _lineage(run: Run, stage: StageRecord) -> list[StageRecord]:
    """The stage, after those whose work went into it."""
    wanted, found = {stage.name}, []
    for other in reversed(run.done()):
        if other.name in wanted:
            wanted |= other.reads
            found.append(other)
    return found[::-1]


def _audits_a_teacher(audit: StageRecord, lineage: Sequence[StageRecord]) -> bool:
    assert isinstance(audit.settings, AuditSettings)
    if audit.settings.of:
        return audit.settings.of in {stage.name for stage in lineage}
    teachers = {stage.settings.models().get(key) for stage in lineage for key in ("reward_model.model", "judge.model")}
    teachers |= {stage.name for stage in lineage if stage.kind == "reward"}
    teachers |= {stage.settings.model for stage in lineage if stage.kind == "label"}
    return audit.settings.model in teachers


def _title_in(evaluation: StageRecord, stage: StageRecord) -> str | None:
    settings = evaluation.settings
    assert isinstance(settings, EvaluateSettings)
    models = {settings.title: settings.model} | settings.compare
    return next((title for title, model in models.items() if model == stage.name), None)


def _data(lineage: Sequence[StageRecord]) -> Table:
    rows = []
    for stage in lineage:
        counts = stage.summary["counts"]
        models = (without_paths(name, "model") for name in dict.fromkeys(stage.settings.models().values()))
        sources = (
            without_paths(name, "source") + (f" ({counts[key]:,})" if (key := f"from {name}") in counts else "")
            for name in dict.fromkeys(source.source for source in stage.settings.data)
        )
        dropped = sum(stage.summary["drops"].values())
        texts = [stage.name, stage.kind, ", ".join(models), ", ".join(sources), f"{counts['kept']:,}", f"{dropped:,}"]
        rows.append(list(map(Cell, texts)))
    return Table("data", "Data", ["Stage", "Kind", "Models", "Data (rows)", "Kept", "Dropped"], rows)


def _as_text(text: object) -> str:
    """Markdown that shows `text` as it is: no markup, HTML, formula or link."""
    return re.sub(r"[\\`*_\[\]<>|&~$#@]|:(?=//)|(?<=www)\.", r"\\\g<0>", printable(str(text)))
