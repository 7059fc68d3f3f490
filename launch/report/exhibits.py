"""A finished stage's tables and plots, for both the page and W&B. None of them quotes a prompt or an answer."""

from dataclasses import dataclass, field

from charter.launch.folder.history import StageRecord
from charter.launch.report.plots import yields
from charter.launch.report.plots.canvas import Plot
from charter.launch.report.plots.measures import calibration_plot, evaluation_plots
from charter.launch.report.tables import audit_tables, evaluation_tables, run_tables
from charter.launch.report.tables.table import Table


@dataclass(frozen=True)
class Exhibits:
    tables: dict[str, Table] = field(default_factory=dict)
    plots: dict[str, Plot] = field(default_factory=dict)


def exhibits(stage: StageRecord) -> Exhibits:
    results, plots = stage.results, []
    tables = [run_tables.drops([stage]), run_tables.overlap([stage])]
    if stage.kind == "evaluate":
        tables += [evaluation_tables.before_and_after(results), evaluation_tables.adherence(results)]
        plots = list(evaluation_plots(results))
    elif stage.kind == "audit":
        tables += [audit_tables.findings(results), *audit_tables.splits(results), audit_tables.junk(results)]
        plots = [calibration_plot(results)]
    elif stage.kind == "self_align":
        plots = [yields.principle_use(stage)]
    elif stage.kind in yields.KINDS:
        tables.append(yields.coverage(stage))
    return Exhibits({table.key: table for table in tables if table.rows}, {plot.key: plot for plot in plots})
