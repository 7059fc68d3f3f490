"""Gated and missing models, through the real command and the real Hub client."""

import shutil

import pytest

from tests.hub import TOKEN, Hub
from tests.project import Project

SFT = ("sft", "data=chats.jsonl")


@pytest.fixture
def hub():
    with Hub.running() as server:
        yield server


@pytest.fixture
def project(tmp_path, hub):
    home = {"HF_HOME": str(tmp_path / "home"), "HF_HUB_CACHE": str(tmp_path / "cache"), "HF_TOKEN": ""}
    project = Project(tmp_path, HF_ENDPOINT=hub.url, HF_HUB_OFFLINE="0", **home)
    hub.repositories = dict.fromkeys(["lab/open", "lab/gated"], tmp_path / "model")
    hub.gated = {"lab/gated"}
    return project


def test_a_check_reads_small_files_only_and_imports_no_torch(project, hub):
    output, imports = project.run("check", *SFT, "model=lab/open", PYTHONPROFILEIMPORTTIME="1")
    assert "lab/open is 0.0 GB to download\nNo problems." in output
    assert "tokenizer.json" in hub.sent and "model.safetensors" not in hub.sent
    imported = {line.rpartition("|")[2].strip() for line in imports.splitlines()}
    assert "tokenizers" in imported and not imported & {"torch", "transformers", "datasets", "ray"}

    assert "Run `charter fetch` first" in project.fail("check", *SFT, "model=lab/open", HF_HUB_OFFLINE="1")
    project.run("fetch", *SFT, "model=lab/open")
    assert "lab/open is on this machine" in project.run("check", *SFT, "model=lab/open", HF_HUB_OFFLINE="1")[0]


@pytest.mark.parametrize("command", ["check", "run"])
def test_gated_and_missing_models_are_named_together_before_any_weights(command, project, hub):
    hub.repositories["lab/empty"] = shutil.copytree(project.folder / "model", project.folder / "empty")
    (project.folder / "empty/model.safetensors").unlink()
    models = ["model=lab/open", "compare={a: lab/gated, b: lab/absent, c: lab/empty}"]
    gated, absent, empty = project.fail(command, "evaluate", "data=prompts.txt", *models).splitlines()[-3:]
    assert "'lab/gated'" in gated and "it is gated. Ask for access" in gated
    assert "'lab/absent'" in absent and "nothing there has that name" in absent
    assert "'lab/empty'" in empty and "no weights" in empty
    assert "model.safetensors" not in hub.sent


def test_a_token_opens_a_gate_and_cached_small_files_do_not(project):
    assert "No problems." in project.run("check", *SFT, "model=lab/gated", HF_TOKEN=TOKEN)[0]
    assert "it is gated" in project.fail("check", *SFT, "model=lab/gated")
    assert "it refuses your token" in project.fail("check", *SFT, "model=lab/open", HF_TOKEN="hf_expired")


def test_a_hub_data_set_is_looked_up_and_not_downloaded(project, hub):
    errors = project.fail("check", "sft", "model=model", "data=[lab/open,lab/gated,lab/absent]")
    assert "has 2 problems" in errors and "it is gated" in errors and "nothing there has that name" in errors
    assert "whose rows `charter fetch` checks" in project.run("check", "sft", "model=model", "data=lab/open")[0]
    assert hub.sent == []
