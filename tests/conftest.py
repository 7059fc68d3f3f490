import os

import pytest
from hypothesis import settings

from charter.launch.privacy import keep_quiet

keep_quiet()
os.environ.update(HF_HUB_OFFLINE="1", HF_HUB_DISABLE_PROGRESS_BARS="1", GLOO_SOCKET_IFNAME="lo")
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
