"""What does not load, and that code which comes with a model is never run."""

import json
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file, save_file

from charter.data_prep.errors import CharterError
from charter.training.models.folder import ModelFolder
from charter.training.models.loading import ModelSpec, load_model
from tests.tiny import make_model

AUTO_MAP = {"AutoConfig": "own.Own", "AutoModelForCausalLM": "own.Own"}


@pytest.fixture
def model(tmp_path, monkeypatch):
    """A model whose code would leave a file behind, with a user who would say yes if asked."""
    monkeypatch.setattr("builtins.input", lambda *_: "y")
    folder = make_model(tmp_path / "model")
    (folder / "custom_generate").mkdir()
    for name in ("own.py", "custom_generate/generate.py"):
        (folder / name).write_text(f"open({str(tmp_path / 'ran')!r}, 'w').close()\n")
    update(folder / "tokenizer_config.json", auto_map={"AutoTokenizer": ["own.Own", "own.Own"]})
    update(folder / "config.json", auto_map=AUTO_MAP)
    return folder


def update(path, **keys):
    path.write_text(json.dumps(json.loads(path.read_text()) | keys))


def load(folder):
    return load_model(ModelSpec(folder, "vocabulary", "float32", 0))


def test_a_known_family_loads_with_the_librarys_code(model):
    assert ModelFolder(model).chat.tokenizer.encode("hello") and load(model) is not None
    assert not (model.parent / "ran").exists()


def test_a_family_that_needs_its_own_code_is_refused(model):
    update(model / "config.json", model_type="own")
    with pytest.raises(CharterError, match="custom code"):
        load(model)
    assert not (model.parent / "ran").exists()


def test_pickled_weights_cannot_call_a_function(model):
    class Call:
        def __reduce__(self):
            return Path.touch, (model.parent / "ran",)

    (model / "model.safetensors").unlink()
    torch.save({"weight": Call()}, model / "pytorch_model.bin")
    with pytest.raises(CharterError, match="not weights only"):
        load(model)
    assert not (model.parent / "ran").exists()


def test_a_reward_model_without_its_head_does_not_load_and_with_it_does_not_write(tmp_path):
    make_model(tmp_path, reward=True)
    with pytest.raises(CharterError, match="is a reward model"):
        load_model(ModelSpec(tmp_path, "vocabulary"))
    weights = load_file(tmp_path / "model.safetensors")
    save_file({name: weight.clone() for name, weight in weights.items() if "score" not in name}, tmp_path / "new")
    (tmp_path / "new").replace(tmp_path / "model.safetensors")
    with pytest.raises(CharterError, match="not a trained reward model"):
        load_model(ModelSpec(tmp_path, "score"))
