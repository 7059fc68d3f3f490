from unittest.mock import Mock

import pytest

from charter.data_prep.generator import Request
from charter.data_prep.settings import Sampling
from tests.training.rollout.engines import HELLO, loaded


@pytest.mark.parametrize("shared", [False, True])
def test_a_worker_sleeps_after_a_rollout_only_if_trainers_share_its_devices(shared, llama):
    with loaded(llama, "native", shared) as (worker, generator):
        generator.sleep = Mock(wraps=generator.sleep)
        worker.roll_out([Request(HELLO, 0)], Sampling(max_new_tokens=2))
        assert generator.sleep.called == shared
