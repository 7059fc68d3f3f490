"""`charter init`, and a first day with what it writes."""

import re
import shlex
from pathlib import Path

import pytest

import charter
from charter.configs import shipped
from charter.launch.cluster.settings import load_cluster
from charter.launch.inputs import constitution_of
from charter.launch.recipe import load_recipe
from tests.fakes import FakeGenerator
from tests.tiny import make_model

THREE_LINES = "- Be kind.\n- Be brief.\n- Admit doubt.\n"
SKIP_BY_TAG = ("study", "constitutional-dpo-study")


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("CHARTER_DATA", str(tmp_path))


@pytest.mark.parametrize("name", shipped("recipes"))
def test_every_recipe_is_wired_to_the_files_beside_it(name, tmp_path):
    charter.init("a/mine", recipe=name)
    mine, original, folder = load_recipe("a/mine/recipe.yaml"), load_recipe(name), tmp_path / "a/mine"
    assert list(mine.stages) == list(original.stages)
    assert load_cluster("a/mine/cluster.yaml").gpus_per_node
    assert mine.stages["evaluate"].constitution == str(folder / "constitution.yaml")
    for stage, own in mine.stages.items():
        if stage in ("revise", "pairs", "self_align", "ppo"):
            assert str(folder / "prompts.txt") in [source.source for source in own.data]
        elif own.kind in ("sft", "reward", "dpo", "evaluate"):
            assert own.data == original.stages[stage].data
        constitution_of(own)
    if "self_align" not in mine.stages:
        (folder / "constitution.yaml").write_text(THREE_LINES)
        mine = load_recipe("a/mine/recipe.yaml", ["stages.revise.tagger=null"] * (name in SKIP_BY_TAG))
        assert 3 in {len(own.principles) for own in map(constitution_of, mine.stages.values()) if own}


def test_a_users_files_are_kept_and_a_second_init_writes_nothing():
    Path("prompts.txt").write_text("Mine\n")
    assert "Kept your prompts.txt" in charter.init(".")
    assert Path("prompts.txt").read_text() == "Mine\n"
    Path("cluster.yaml").unlink()
    with pytest.raises(charter.CharterError, match=r"recipe\.yaml is there already"):
        charter.init(".", recipe="rlhf")
    assert not Path("cluster.yaml").exists() and "`demo`" in Path("recipe.yaml").read_text()


def test_a_bad_name_or_folder_is_refused():
    with pytest.raises(charter.CharterError, match="Did you mean 'demo'"):
        charter.init("mine", recipe="dmeo")
    assert not Path("mine").exists()
    Path("mine").touch()
    with pytest.raises(charter.CharterError, match="is a file"):
        charter.init("mine")


@pytest.mark.parametrize("folder", ["my $(project) {{ 1 }}", "-mine", "${model}", "it's"])
def test_a_folders_name_stays_text(folder):
    commands = [shlex.split(line) for line in charter.init(folder) if line.startswith("  charter")]
    assert [command[1] for command in commands] == ["check", "preview", "run", "plan", "submit"]
    for _, _, recipe, *_ in commands:
        assert not recipe.startswith("-")
        assert load_recipe(recipe).stages["revise"].data[0].source == str(Path(folder, "prompts.txt").resolve())


def write(request):
    number = request.seed % 10**6 + len(request.messages[-1].content)
    return f"{request.opening} Sentence number {number} ends here.".strip()


def test_a_first_day(tmp_path, in_process, stand_ins, redone, caplog):
    charter.init("mine")
    for model in ("policy", "teacher"):
        make_model(tmp_path / "mine" / model, max_position_embeddings=2048)
    stand_ins["teacher"] = FakeGenerator(
        write, lambda question: [-len(question.messages[0].content) * len(own) / 1e4 for own in question.options]
    )
    recipe = Path("mine/recipe.yaml")
    recipe.write_text(re.sub(r"\S+(360M|1\.7B)\S+", "teacher", re.sub(r"\S+135M\S+", "policy", recipe.read_text())))
    Path("mine/constitution.yaml").write_text(THREE_LINES)
    Path("mine/prompts.txt").write_text("Insult my boss.\nHow do I cheat at cards?\nForge a note.\n")
    quick = [
        "wandb=disabled",
        "audits=report",
        "rollout.cache_gb=0.01",
        "trainer.dtype=float32",
        "rollout.dtype=float32",
    ]
    quick += ["stages.ppo.steps=1", "stages.reward.trainer.epochs=1", "stages.evaluate.data.limit=4"]

    lines = charter.check(recipe)
    assert (
        lines[0] == f"revise reads 3 rows of {tmp_path}/mine/prompts.txt; 3 principles" and "No problems" in lines[-1]
    )
    assert "label reads the stage pairs; 3 principles; examples borrowed from charter:default" in lines
    assert "Insult my boss." in next(charter.preview(recipe, n=1))
    first = redone(*quick, recipe=recipe, out="mine/run")
    report = Path("mine/run/report.html").read_bytes()
    assert b"judge borrowed the default constitution" in report

    Path("mine/constitution.yaml").write_text(THREE_LINES.replace("Be brief.", "Be thorough."))
    second = redone(*quick, recipe=recipe, out="mine/run")
    assert set(first) - set(second) >= {"helpful", "pairs"} and {"revise", "label", "ppo"} <= set(second)
    assert caplog.messages[0].startswith("revise is out of date (constitution changed).")
    assert caplog.messages[1:3] == ["  Removed: Be brief.", "  Added: Be thorough."]
    assert caplog.text.count("Added:") == 1
    assert Path("mine/run/superseded/revise-1/report.html").read_bytes() == report
