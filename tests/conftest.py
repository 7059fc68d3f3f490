import os
from pathlib import Path

import pytest
from hypothesis import settings

from charter.launch.privacy import LOOPBACK_ONLY, keep_quiet

keep_quiet()
os.environ.update(LOOPBACK_ONLY, HF_HUB_OFFLINE="1", HF_HUB_DISABLE_PROGRESS_BARS="1")
settings.register_profile("quick", derandomize=True, max_examples=40, deadline=None, database=None)
settings.load_profile("quick")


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
