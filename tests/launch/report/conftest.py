import shutil
from contextlib import contextmanager

import pytest

import charter
from charter.launch.folder.run_folder import RunFolder
from charter.launch.run import execution
from charter.training.trainer import Trainer
from charter.training.workers import InProcess
from tests.here import Here
from tests.launch.report.sample_run import make_project


@contextmanager
def inside(project, rendezvous):
    """Commands run in the project's folder, without Ray."""
    trainers = InProcess(Trainer(0, 1, rendezvous))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(execution, "Runtime", lambda *_: Here(trainers))
        for name in ("DATA", "CACHE", "CONFIG"):
            patch.setenv(f"WANDB_{name}_DIR", str(project / "wandb-home"))
        patch.chdir(project)
        yield


@pytest.fixture(scope="session")
def finished_project(tmp_path_factory, rendezvous):
    """Made once for all the tests, which copy it before they change it."""
    project = make_project(tmp_path_factory.mktemp("reported"))
    with inside(project, rendezvous):
        charter.run("r.yaml", ["wandb=offline"], out="run")
    return project


@pytest.fixture
def folder(finished_project, tmp_path, rendezvous):
    project = shutil.copytree(finished_project, tmp_path / "project", symlinks=True)
    with inside(project, rendezvous):
        yield RunFolder(project / "run")
