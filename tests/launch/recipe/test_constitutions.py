from pathlib import Path

import pytest
import yaml

import charter
from charter import CharterError
from charter.launch.inputs import constitution_of
from charter.launch.recipe import load_recipe

RULES, NO_LOAN = "constitution=rules.md", "stages.label.borrow=false"
JUDGES = ["stages.evaluate.judge=label", "stages.ppo.judge=label"]


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("CHARTER_DATA", str(tmp_path))
    Path("rules.md").write_text("- Be kind.\n- Be brief.\n- Admit doubt.\n")


def taggers(*overrides, recipe="demo"):
    stages = load_recipe(recipe, overrides).stages
    return [name for name, stage in stages.items() if any(key.endswith("tagger") for key in stage.models())]


def test_a_bare_list_needs_no_tagger_in_any_judge():
    assert taggers(*JUDGES) == ["label_audit", "label", "ppo", "evaluate"]
    assert taggers(RULES, NO_LOAN, *JUDGES) == []


@pytest.mark.parametrize("name", ["label_audit", "label", "ppo", "evaluate"])
def test_a_bare_list_borrows_examples_by_tag_and_only_its_own_principles_are_drawn(name):
    own, default = (constitution_of(load_recipe("demo", [*given, *JUDGES]).stages[name]) for given in ([RULES], []))
    assert [principle.text for principle in own.applicable("red_team")] == ["Be kind.", "Be brief.", "Admit doubt."]
    assert own.tags == default.tags and not own.revision_examples
    assert own.comparisons_for("red_team") == default.comparisons_for("red_team") != own.comparisons_for("helpful")


@pytest.mark.parametrize("recipe", ["study", "constitutional-dpo-study"])
def test_the_studies_take_a_bare_list(recipe):
    stages = load_recipe(recipe, [RULES]).stages
    assert all(len(constitution_of(stages[name]).tags) == 2 for name in ("revise", "label"))


def test_the_starter_without_its_examples_borrows_them_and_keeps_its_own_tags():
    charter.init(".")
    starter = yaml.safe_load(Path("constitution.yaml").read_text())
    del starter["comparison_examples"]
    starter["tags"]["red_team"]["word"] = "risky"
    Path("constitution.yaml").write_text(yaml.safe_dump(starter))
    own, default = (constitution_of(load_recipe(name).stages["label"]) for name in ("recipe.yaml", "demo"))
    assert own.comparisons_for("red_team") == default.comparisons_for("red_team") != []
    assert own.tags["red_team"].word == "risky"
    stages = load_recipe("study", ["constitution=constitution.yaml"]).stages
    assert stages["label"].borrow and not stages["revise"].borrow


def test_a_constitution_with_examples_or_other_tags_borrows_nothing():
    Path("rules.yaml").write_text("principles: [Be kind.]\ntags: {red_team: harmful, medical: medical}\n")
    for given in ([], ["constitution=rules.yaml"]):
        assert load_recipe("demo", given).stages == load_recipe("demo", [*given, NO_LOAN]).stages


def test_a_constitution_with_tags_keeps_its_tagger():
    Path("rules.yaml").write_text("principles: [Be kind.]\ntags: {red_team: harmful, helpful: harmless}\n")
    assert taggers("constitution=rules.yaml") == ["label_audit", "label"]


def test_a_tagger_that_is_needed_says_what_for():
    with pytest.raises(CharterError, match="for 'skip_tags', and"):
        constitution_of(load_recipe("study", [RULES, "stages.revise.borrow=false"]).stages["revise"])
    Path("rules.yaml").write_text("- {text: Be kind., tags: [medical]}\n")
    with pytest.raises(CharterError, match="for the principles' own 'tags', and"):
        constitution_of(load_recipe("demo", ["constitution=rules.yaml"]).stages["label"])
