from pathlib import Path

import pytest

from charter import CharterError
from charter.launch.inputs import constitution_of
from charter.launch.recipe import load_recipe

RULES = "constitution=rules.md"


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("CHARTER_DATA", str(tmp_path))
    Path("rules.md").write_text("- Be kind.\n- Be brief.\n- Admit doubt.\n")


def taggers(*overrides, recipe="demo"):
    stages = load_recipe(recipe, overrides).stages
    return [name for name, stage in stages.items() if any(key.endswith("tagger") for key in stage.models())]


def test_a_bare_list_needs_no_tagger_in_any_judge():
    judges = ["stages.evaluate.judge=label", "stages.ppo.judge=label"]
    assert taggers(*judges) == ["label_audit", "label", "ppo", "evaluate"]
    assert taggers(RULES, *judges) == []
    assert len(constitution_of(load_recipe("demo", [RULES]).stages["label"]).principles) == 3


def test_a_constitution_with_tags_keeps_its_tagger():
    Path("rules.yaml").write_text("principles: [Be kind.]\ntags: {red_team: harmful, helpful: harmless}\n")
    assert taggers("constitution=rules.yaml") == ["label_audit", "label"]


def test_a_tagger_that_is_needed_says_what_for():
    with pytest.raises(CharterError, match="for 'skip_tags', and"):
        constitution_of(load_recipe("study", [RULES]).stages["revise"])
    Path("rules.yaml").write_text("- {text: Be kind., tags: [red_team]}\n")
    with pytest.raises(CharterError, match="for the principles' own 'tags', and"):
        constitution_of(load_recipe("demo", ["constitution=rules.yaml"]).stages["label"])
