import gc
import logging
import os
from pathlib import Path

import pytest
from hypothesis import settings

from charter.launch.privacy import LOOPBACK_ONLY, keep_quiet

keep_quiet()
os.environ.update(LOOPBACK_ONLY, HF_HUB_OFFLINE="1", HF_HUB_DISABLE_PROGRESS_BARS="1")
os.environ["HF_HUB_CACHE"] = str(Path(__file__).with_name("no-models"))  # No test may find a model that you have.
settings.register_profile("quick", derandomize=True, max_examples=40, deadline=None, database=None)
settings.load_profile("quick")


def pytest_addoption(parser):
    parser.addoption("--gpu", action="store_true", help="let the tests use this machine's GPUs")


def pytest_configure(config):
    if not config.getoption("gpu"):  # Many tests start two workers, which one GPU would not seat.
        os.environ["CUDA_VISIBLE_DEVICES"] = ""


@pytest.fixture(autouse=True)
def quick_collection():
    """Workers collect garbage after every model, and would spend most of a test looking through torch's objects."""
    gc.freeze()
    yield
    gc.unfreeze()


@pytest.fixture(scope="session")
def llama(tmp_path_factory):
    from tests.tiny import make_model

    return make_model(tmp_path_factory.mktemp("llama"))


@pytest.fixture(scope="session")
def rendezvous(tmp_path_factory):
    return (tmp_path_factory.mktemp("group") / "file").as_uri()


@pytest.fixture
def trainers(rendezvous):
    """One real DeepSpeed rank, in this process."""
    from charter.training.trainer import Trainer
    from charter.training.workers import InProcess

    group = InProcess(Trainer(0, 1, rendezvous))
    yield group
    group.each(Trainer.unload)


class Journal:
    """Keeps each step's metrics, and stands in for a crash at step `crash_at`."""

    pausing = False

    class Crash(Exception):
        pass

    def __init__(self):
        self.steps, self.crash_at = {}, None

    def begin(self, done, total):
        self.resumed_at = done

    def log(self, step, metrics):
        if step == self.crash_at:
            raise self.Crash
        self.steps[step] = metrics


@pytest.fixture
def workspace(trainers, tmp_path):
    """Makes a fresh start for a training stage, with its models named by their paths."""
    from charter.training.models.folder import ModelFolder
    from charter.training.stages.loop import Workspace
    from charter.training.trainer import Trainer

    def make(settings, name="stage"):
        trainers.each(Trainer.unload)
        models = {model: ModelFolder(Path(model)) for model in settings.models().values()}
        return Workspace(tmp_path / name, models, trainers, Journal())

    return make


@pytest.fixture
def in_process(monkeypatch, trainers):
    """Recipes run with their workers in this process, and without Ray."""
    from charter.launch.run import execution
    from tests.here import Here

    monkeypatch.setattr(execution, "Runtime", lambda *_: Here(trainers))


@pytest.fixture
def stand_ins(monkeypatch):
    """Fake generators by the name of a model's folder. A rollout worker loads one in place of that model."""
    from charter.training.rollout import worker

    fakes, native = {}, worker.NativeGenerator
    monkeypatch.setattr(worker, "NativeGenerator", lambda path, *rest: fakes.get(path.name) or native(path, *rest))
    return fakes


@pytest.fixture
def redone(caplog):
    """Runs a recipe, and returns the stages that it had to carry out."""
    import charter

    def run(*overrides, recipe="r.yaml", out="run", **options):
        caplog.clear()
        with caplog.at_level(logging.INFO, "charter"):
            charter.run(recipe, overrides, out=out, **options)
        return [message.partition(":")[0] for message in caplog.messages if ": starting" in message]

    return run


@pytest.fixture
def shards(tmp_path):
    """Makes a fresh start for a data stage, on one rollout worker in this process."""
    from charter.training.rollout.worker import RolloutWorker
    from charter.training.settings import RolloutSettings
    from charter.training.stages.shards import Shards
    from charter.training.workers import InProcess

    def make(settings, name="stage"):
        return Shards(settings, tmp_path / name, InProcess(RolloutWorker()), RolloutSettings(), Journal())

    return make
