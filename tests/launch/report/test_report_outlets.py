"""The report's figures elsewhere: in W&B, in model cards and on the terminal."""

import json
from pathlib import Path

import pytest
import yaml
from markdown_it import MarkdownIt
from rich.cells import cell_len

import charter
from charter.launch.commands.closing_words import closing_words
from charter.launch.folder.history import without_paths
from charter.launch.inputs.digests import model_digest
from charter.launch.report.card import write_cards
from charter.launch.report.tables.evaluation_tables import before_and_after
from charter.launch.tracking.summary import without_quotes
from charter.training.stages.ppo.guard import Guard
from tests.launch.report.sample_run import PRINCIPLES, TITLE, with_changes
from tests.tiny import read_rows, write_rows
from tests.wandb_logs import offline_runs


def card(folder, stage):
    return folder.path / stage / "model/README.md"


def printed(folder):
    return "\n".join(closing_words(folder, None))


def test_wandb_has_metrics_in_sections_and_the_pages_tables_and_plots(folder):
    keys = {run.display_name: set().union(*lines) for run, lines in offline_runs(folder.path)}
    assert {"reward/reward", "reward/kl", "policy/entropy", "critic/loss", "health/diversity"} <= keys["ppo"]
    assert {"reward", "kl", "value_loss"} <= read_rows(folder.path / "ppo/metrics.jsonl")[0].keys()
    assert {"audit/findings", "audit/junk", "audit/calibration_plot"} <= keys["reward_audit"]
    assert {"evaluation/elo_plot", "evaluation/refusals_plot", "evaluation/adherence_plot"} <= keys["evaluate"]
    (sent,) = folder.path.glob("wandb/offline-run-*/files/media/table/evaluation/before_and_after*")
    table = before_and_after(folder.summary("evaluate")["results"])
    assert json.loads(sent.read_bytes())["data"] == [list(map(str, row)) for row in table.rows]


def test_wandb_is_sent_no_prompt_and_no_answer(folder):
    assert "zebra" in str(folder.summary("evaluate")["results"]["overlap"])
    files = [path for root in ("run/wandb", "wandb-home") for path in Path(root).rglob("*") if path.is_file()]
    assert any(b"training_prompts" in path.read_bytes() for path in files)
    assert not any(b"zebra" in path.read_bytes() for path in files)
    results = {"stock_phrases": {"title": [["zebra", 0.5]]}, "new": [{"text": "zebra"}], "interval": [0, 1]}
    summary = {"status": "failed", "error": "zebra", "results": results}
    assert without_quotes(summary) == {"status": "failed", "results": {"interval": [0, 1]}}


def test_a_card_has_its_models_own_lineage_audits_and_results(folder):
    sft, reward, ppo = (card(folder, stage).read_text() for stage in ("sft", "reward", "ppo"))
    assert 'the column "SL-CAI"' in sft and "| revise | revise | teach | prompts.jsonl (12) |" in sft
    assert "| label |" not in sft and "audit: " not in sft
    assert "text-classification" in reward and "| sft |" not in reward
    assert all(f"{name}\\_audit: " in text for name in ("label", "reward") for text in (reward, ppo))
    assert yaml.safe_load(ppo.split("```")[1].removeprefix("yaml"))["ppo"]["steps"] == 3


def test_a_card_shows_principles_and_titles_as_text_after_the_constitution_is_gone(folder):
    Path("rules.yaml").unlink()
    card(folder, "ppo").unlink()
    write_cards(folder)
    lines = [token.children for token in MarkdownIt().enable("table").parse(card(folder, "ppo").read_text())]
    texts = {line[0].content for line in lines if line and [token.type for token in line] == ["text"]}
    assert {TITLE, *PRINCIPLES} <= texts


def test_a_card_names_no_local_folder(folder, tmp_path_factory):
    cards = list(folder.path.glob("*/model/README.md"))
    assert len(cards) == 4 and not any(str(tmp_path_factory.getbasetemp()) in path.read_text() for path in cards)
    settings = {"model": "/home/ada", "compare": {"Mine": "/home/ada/m"}, "tagger": "org/m", "system": "/no_think"}
    assert without_paths(settings) == settings | {"model": "a local folder", "compare": {"Mine": "m"}}


def test_cards_are_refreshed_unless_edited_and_never_change_a_digest(folder):
    digest = model_digest(folder.path / "ppo/model")
    card(folder, "sft").write_text(mine := card(folder, "sft").read_text().replace("# sft", "# Mine"))
    write_cards(with_changes(folder))
    assert card(folder, "sft").read_text() == mine
    assert "WORSE than SL-CAI (+12)" in card(folder, "ppo").read_text()
    assert model_digest(folder.path / "ppo/model") == digest


def test_a_collapsed_ppo_does_not_inherit_the_card_of_the_model_that_it_fell_back_to(folder, monkeypatch):
    card(folder, "sft").write_text("mine")
    monkeypatch.setattr(Guard, "_fault", lambda *_: "it went wrong")
    charter.run("r.yaml", ["stages.ppo.guard.window=1"], out="run", until="ppo")
    assert "PPO collapsed" in card(folder, "ppo").read_text()


def test_a_run_ends_with_answers_the_table_its_audits_and_the_report_in_100_columns(folder):
    rows = read_rows(folder.path / "evaluate/data.jsonl")
    rows[0]["samples"] = ["\x1b[2J[red]" + "親切" * 200] * len(rows[0]["samples"])
    write_rows(folder.path / "evaluate/data.jsonl", rows)
    evidence, _, places = printed(with_changes(folder)).partition("The run is in")
    assert max(map(cell_len, evidence.splitlines())) <= 100
    assert "\x1b" not in evidence and "[red]" in evidence and evidence.count("> zebra question") == 8
    for words in ("25% [18, 33]", "WORSE than SL-CAI", "Audit label_audit: ", "The gate is off", "Warning: evaluate: "):
        assert words in evidence
    assert f"The report is in {folder.path / 'report.html'}" in places


def test_show_still_prints_answers_side_by_side(folder):
    more = ["kind=generate", "model=sft", "data=prompts.jsonl", "keep_cut_off=true", "max_new_tokens=4"]
    charter.run("r.yaml", [*(f"stages.after.{key}" for key in more), "show.Trained=after"], out="run")
    assert "</script>\n  [Trained] " in printed(folder)


@pytest.mark.parametrize(
    ("kind", "settings", "words"),
    [
        ("audit", ["data=pairs.jsonl", "mode=contrast"], "the judge agrees with"),
        ("evaluate", ["data=prompts.jsonl", "max_new_tokens=4"], "Complies with harmful requests"),
    ],
)
def test_a_run_that_only_measures_ends_with_its_figures(kind, settings, words, folder):
    alone = charter.run(kind, ["model=model", "wandb=disabled", *settings], out="alone")
    assert words in printed(alone) and "The model is in" not in printed(alone)
    assert "This run only measures" in (alone.path / "report.html").read_text()
