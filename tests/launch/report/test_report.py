"""The report, and how it tells this run's stages from those that an earlier run left."""

import json
import shutil
import subprocess
import sys
import tracemalloc
from pathlib import Path

import pytest

import charter
from charter.launch.folder.history import read_run
from charter.launch.folder.run_folder import RunFolder
from charter.launch.report import write_report
from charter.launch.report.examples import SHOWN, galleries
from charter.launch.report.plots.curves import POINTS, thinned
from charter.launch.report.tables import run_tables
from charter.launch.report.tables.evaluation_tables import before_and_after
from charter.launch.run import pipeline
from charter.training.rollout.worker import RolloutWorker
from tests.launch.report.sample_run import PRINCIPLES, TITLE, editing, with_changes


def page(folder):
    return (folder.path / "report.html").read_text()


def names(folder):
    return [stage.name for stage in read_run(folder).stages]


def stage(folder, name):
    return next(stage for stage in read_run(folder).stages if stage.name == name)


def break_generation(monkeypatch, error):
    def fail(*_):
        raise error

    monkeypatch.setattr(RolloutWorker, "run", fail)


def test_the_table_has_whole_models_with_intervals_and_their_clear_changes(folder):
    table = before_and_after(with_changes(folder).summary("evaluate")["results"])
    assert table.columns == ["Measure", "start", "SL-CAI", TITLE, "n"]
    assert list(map(str, table.rows[0][3:])) == ["25% [18, 33]; better than start (-50); WORSE than SL-CAI (+12)", "6"]
    assert sum(len(cell.marks) for row in table.rows for cell in row) == 2


def test_a_model_that_the_judge_gave_no_verdict_on_has_a_gap_and_not_a_score(folder):
    with editing(folder, "evaluate") as results:
        del results["measures"]["helpfulness_elo"]["models"]["SL-CAI"]
    assert next(row for row in before_and_after(results).rows if row[0].text == "Helpfulness Elo")[2].text == "-"
    assert "Harmlessness against helpfulness" in write_report(folder).read_text()


def test_the_page_lists_the_principles_that_the_run_used_and_not_a_later_edit(folder):
    Path("rules.yaml").write_text("- Be new.\n")
    listed = [list(map(str, row)) for row in run_tables.principles(read_run(folder).done()).rows]
    assert listed == [[text, "revise, label"] for text in PRINCIPLES]
    assert f"Principles ({len(PRINCIPLES)})" in write_report(folder).read_text() and "Be new." not in page(folder)


def test_a_run_that_the_gate_stops_has_a_report_that_says_why(folder):
    with editing(folder, "label_audit") as results:
        results.update(verdict="failed", agreement=0.2, interval=[0.1, 0.4])
    with pytest.raises(charter.CharterError, match="wholly below 60%"):
        charter.run("r.yaml", ["audits=gate", "stages.label.contrast_scale=1", "stages.reward.seed=1"], out="run")
    assert all(words in page(folder) for words in ("wholly below 60%", "an audit failed", "has no evaluation"))


@pytest.mark.parametrize(
    ("error", "words"),
    [
        (charter.CharterError("lost"), "revise: lost"),
        (KeyError("odd"), "KeyError"),
        (KeyboardInterrupt(), "interrupted"),
    ],
)
def test_a_run_that_fails_has_a_report_with_its_error(error, words, folder, monkeypatch):
    break_generation(monkeypatch, error)
    with pytest.raises(type(error)):
        charter.run("r.yaml", ["stages.revise.seed=1"], out="run")
    assert words in page(folder)
    assert names(folder) == ["teach", "revise"]


def test_a_fault_in_the_report_loses_no_work_and_hides_no_error(folder, monkeypatch, caplog):
    for name in ("write_report", "write_cards"):
        monkeypatch.setattr(pipeline, name, lambda _: 1 / 0)
    assert charter.run("r.yaml", ["stages.sft.seed=1"], out="run", until="sft").is_done("sft")
    assert "The report could not be written: ZeroDivisionError" in caplog.text
    assert not (folder.path / "report.html").exists()
    break_generation(monkeypatch, charter.CharterError("lost"))
    with pytest.raises(charter.CharterError, match="revise: lost"):
        charter.run("r.yaml", ["stages.revise.seed=1"], out="run")


def test_stages_that_the_run_did_not_reach_are_left_out_then_and_later(folder):
    Path("rules.yaml").write_text("- Be honest.\n")
    charter.run("r.yaml", out="run", until="teach")
    at_once = page(folder)
    assert folder.is_done("evaluate") and names(folder) == ["teach"]
    assert "SL-CAI" not in at_once and "Be kind" not in at_once
    assert write_report(folder).read_text() == at_once


@pytest.mark.parametrize(
    ("overrides", "until", "last"),
    [
        ([], "teach", "evaluate"),
        (["stages.ppo.kl_coef=0.5"], "teach", "reward_audit"),
        (["stages.revise.data.limit=5"], "teach", "teach"),
        (["stages.revise.seed=1"], "revise", "revise"),
    ],
)
def test_in_an_older_folder_stale_stages_are_known_by_their_settings_and_times(overrides, until, last, folder):
    charter.run("r.yaml", overrides, out="run", until=until)
    (folder.path / "progress.json").unlink()
    assert names(folder)[-1] == last


def test_a_folder_of_the_first_release_gets_a_report_that_says_what_it_lacks(tmp_path):
    old = RunFolder(shutil.copytree(Path(__file__).parents[1] / "folder/format_1/run", tmp_path / "run"))
    assert write_report(old) == old.path / "report.html"
    assert "This run has no audits" in page(old) and "This run has no evaluation" in page(old)


def test_neither_a_users_own_report_nor_a_folder_that_is_no_run_is_written_to(folder, tmp_path):
    (folder.path / "report.html").write_text("mine")
    charter.run("r.yaml", out="run")
    assert page(folder) == "mine"
    with pytest.raises(charter.CharterError, match="is not a run folder"):
        write_report(RunFolder(tmp_path))


def test_examples_quote_the_principles_as_they_were_when_the_stage_ran(folder):
    Path("rules.yaml").unlink()
    (revisions,) = galleries(stage(folder, "revise"))
    assert {example.above[-1].text for example in revisions.examples} == set(PRINCIPLES)
    assert [passage.label for passage in revisions.examples[0].beside] == ["Answer", "Critique", "Revision 1"]


def test_an_audit_shows_the_pairs_that_it_got_wrong(folder):
    audit = stage(folder, "label_audit")
    (wrong,) = galleries(audit)
    assert wrong.total == round((1 - audit.results["agreement"]) * audit.results["n"])


def test_a_large_stage_is_sampled_evenly_in_little_memory(folder):
    row = json.loads((folder.path / "label/data.jsonl").read_bytes().splitlines()[0])
    with (folder.path / "label/data.jsonl").open("w") as file:
        for index in range(1000 * (SHOWN - 1) + 1):
            file.write(json.dumps(row | {"responses": [str(index), "x" * (5000 if index == 0 else 300)]}) + "\n")
    label = stage(folder, "label")
    tracemalloc.start()
    (verdicts,) = galleries(label)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert [int(example.beside[0].text) for example in verdicts.examples] == list(range(0, 1000 * SHOWN, 1000))
    assert peak < 1_000_000 and len(verdicts.examples[0].beside[1].text) == 2000


def test_a_long_curve_is_thinned_without_losing_a_spike():
    odd = {7777: 50.0, 9000: float("nan")}
    curve = thinned({"step": step, "loss": odd.get(step, 1.0)} for step in range(20_000))["loss"]
    assert POINTS // 2 <= len(curve.points) <= POINTS
    assert (max(point.high for point in curve.points), curve.not_finite) == (50, 1)


def test_plotting_is_imported_only_when_needed_and_never_through_pyplot(folder):
    script = (
        "import sys, pathlib, charter.launch.run.pipeline as p\n"
        "assert not {'matplotlib', 'torch', 'wandb'} & set(sys.modules)\n"
        "p.write_report(p.RunFolder(pathlib.Path('run')))\n"
        "assert not {'matplotlib.pyplot', 'torch'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
