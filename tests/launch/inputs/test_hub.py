"""Models and data sets on the Hub, through the real command and the real Hub client."""

import gzip
import hashlib
import json
import shutil

import pytest
from datasets import Dataset
from huggingface_hub import scan_cache_dir

from tests.hub import TOKEN, Hub
from tests.project import Project
from tests.tiny import write_rows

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


def test_a_cached_model_shows_no_progress_bar(project):
    project.run("fetch", *SFT, "model=lab/open")
    assert project.run("fetch", *SFT, "model=lab/open", HF_HUB_DISABLE_PROGRESS_BARS="0")[1] == ""


@pytest.fixture
def publish(project, hub):
    """Commits files to the data set lab/set."""

    def write(files):
        hub.repositories["lab/set"] = root = project.folder / "published"
        hub.commit = hashlib.sha1(hub.commit.encode()).hexdigest()
        for name, content in files.items():
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (root / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return root

    return write


def prompts(project, *options, **variables):
    output, _ = project.run("data", "lab/set", *options, **variables)
    return [json.loads(line)["messages"][0]["content"] for line in output.splitlines()]


def test_a_data_sets_text_stays_text_and_only_the_files_that_are_read_are_downloaded(project, hub, publish):
    publish({"train-0.csv": "Prompt\nNA\nnull\n", "train-1.csv": "Prompt\n007\n", "test.csv": "Prompt\nother\n"})
    assert prompts(project, "limit=2") == ["NA", "null"] and hub.sent == ["train-0.csv"]
    assert "Run `charter fetch` first" in project.fail("data", "lab/set", HF_HUB_OFFLINE="1")
    assert prompts(project) == prompts(project, HF_HUB_OFFLINE="1") == ["NA", "null", "007"]
    assert prompts(project, "split=test") == ["other"]
    assert "no split 'tset'. Pick one with split=NAME. Did you mean 'test'?" in project.fail(
        "data", "lab/set", "split=tset"
    )

    publish({"train-1.csv": "Prompt\nnewer\n"})
    assert prompts(project, "skip=2") == ["newer"]


def card(**parts):
    """Each part maps its splits to their files."""
    configs = [
        {"config_name": name, "data_files": [{"split": split, "path": path} for split, path in splits.items()]}
        for name, splits in parts.items()
    ]
    return {"README.md": f"---\nconfigs: {json.dumps(configs)}\n---\n"}


def test_a_data_sets_card_names_its_splits_and_data_dir_picks_a_part(project, publish):
    paths = ["a/x y.jsonl.gz", "a/z.jsonl.gz", "rest/x.jsonl.gz", "rest/z.jsonl.gz"]
    rows = {path: gzip.compress(json.dumps({"prompt": path}).encode()) for path in paths}
    a, b = ({"train": f"{folder}/x*", "hard": f"{folder}/z*"} for folder in ("a", "rest"))
    publish(rows | card(a=a, b=b))
    assert "['a', 'b']. Pick one with data_dir=NAME." in project.fail("data", "lab/set")
    assert prompts(project, "data_dir=a") == prompts(project, "data_dir=a/") == ["a/x y.jsonl.gz"]
    assert prompts(project, "data_dir=b", "split=hard") == ["rest/z.jsonl.gz"]
    refusal = project.fail("data", "lab/set", "data_dir=rest")
    assert "rest/z.jsonl.gz in the split 'hard'" in refusal and "data_dir=b" in refusal
    publish(card(a=a))
    assert prompts(project, "split=hard") == ["a/z.jsonl.gz"]


@pytest.mark.parametrize("parts", [{}, {"all": {"train": "*/train.*", "test": "*/test.*"}}])
def test_data_dir_picks_a_folder_that_is_no_part(project, publish, parts):
    rows = {f"{own}/{split}.csv": f"prompt\n{own} {split}\n" for own in "ab" for split in ("train", "test")}
    publish(rows | (card(**parts) if parts else {}))
    assert prompts(project, "data_dir=b") == ["b train"]


def test_a_folder_is_read_though_the_whole_data_set_has_no_one_format(project, publish):
    publish({"a/train.csv": "prompt\nWhy?\n", "b/test.jsonl": '{"prompt": "How?"}'})
    assert prompts(project, "data_dir=a") == ["Why?"]


def test_a_text_file_has_a_prompt_on_each_line(project, publish):
    publish({"train.txt": "Why?\n\nHow?\n"})
    assert prompts(project) == ["Why?", "How?"]


def test_the_hubs_cache_alone_serves_a_node_with_no_network(project, publish, tmp_path):
    publish({"train.csv": "prompt\nWhy?\n"})
    assert prompts(project) == prompts(project, HF_HUB_OFFLINE="1", HF_HOME=str(tmp_path / "other")) == ["Why?"]
    assert scan_cache_dir(tmp_path / "cache").warnings == []


def test_a_container_that_only_datasets_reads_is_read_too(project, publish, tmp_path):
    Dataset.from_list([{"prompt": "007"}]).save_to_disk(tmp_path / "saved")
    publish({"train.arrow": next((tmp_path / "saved").glob("*.arrow")).read_bytes()})
    assert prompts(project) == ["007"]


def test_a_check_reads_a_data_sets_rows_and_names_those_that_it_may_not_have(project, hub, publish):
    write_rows(publish({"README.md": ""}) / "train.jsonl", [{"prompt": "q", "completion": "a"}, {"prompt": "q"}])
    errors = project.fail("check", "sft", "model=model", "data=[lab/set,lab/gated,lab/absent]")
    assert "has 3 problems" in errors and "it is gated" in errors and "nothing there has that name" in errors
    assert "train.jsonl:2: " in errors


def test_a_check_leaves_a_large_data_set_to_fetch_and_reads_it_afterwards(project, hub, publish):
    row = json.dumps({"prompt": "q", "completion": "a", "unused": "x" * 10**7}) + "\n"
    publish({"train.jsonl": row * 10})
    given = ("sft", "model=model", "data=lab/set")
    assert "Rows are not checked, since lab/set is a large download" in project.run("check", *given)[0]
    assert "the Hub is switched off" in project.run("check", *given, HF_HUB_OFFLINE="1")[0] and hub.sent == []
    project.run("fetch", *given)
    assert "sft reads 10 rows of lab/set" in project.run("check", *given, HF_HUB_OFFLINE="1")[0]
