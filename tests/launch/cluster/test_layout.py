import pytest

from charter import CharterError
from charter.data_prep.settings import GenerateSettings
from charter.launch.cluster.layout import lay_out
from charter.launch.cluster.settings import Cluster
from charter.training.settings import PpoSettings, RolloutSettings, SftSettings

TWO_BY_EIGHT = Cluster(nodes=2, gpus_per_node=8)
GENERATE = GenerateSettings(model="m", data="d")


def ppo(**changes):
    return PpoSettings(model="m", data="d", reward_model="r", **changes)


def layout(stage, gigabytes=0, cluster=TWO_BY_EIGHT, **rollout):
    return lay_out(stage, False, RolloutSettings(**rollout), cluster, gigabytes * 2**30)


def gpus(seats):
    return [8 * seat.node + gpu for seat in seats for gpu in seat.gpus]


@pytest.mark.parametrize(
    ("stage", "gigabytes", "split"),
    [(GENERATE, 14, 1), (GENERATE, 122, 4), (ppo(), 122, 8), (ppo(overlap=True), 122, 4)],
)
def test_vllm_splits_a_model_over_the_fewest_gpus_that_suit_it(stage, gigabytes, split):
    found = layout(stage, gigabytes, engine="vllm")
    assert found.tensor_parallel == split and {len(seat.gpus) for seat in found.rollout} == {split}


def test_groups_that_take_turns_each_have_every_gpu():
    found = layout(ppo(), engine="vllm", tensor_parallel=4)
    assert gpus(found.trainers) == gpus(found.rollout) == list(range(16))


@pytest.mark.parametrize(
    ("trainers", "workers", "boundary"), [(None, None, 8), (12, None, 12), (None, 1, 14), (14, 1, 14)]
)
def test_groups_that_overlap_divide_the_gpus(trainers, workers, boundary):
    found = layout(ppo(overlap=True, trainer={"workers": trainers}), engine="vllm", tensor_parallel=2, workers=workers)
    assert (gpus(found.trainers), gpus(found.rollout)) == (list(range(boundary)), list(range(boundary, 16)))


def test_with_no_gpus_workers_spread_over_the_nodes():
    found = layout(ppo(trainer={"workers": 4}), cluster=Cluster(nodes=2))
    assert [[seat.node for seat in seats] for seats in (found.trainers, found.rollout)] == [[0, 0, 1, 1], [0, 1]]


@pytest.mark.parametrize(
    ("stage", "rollout", "remedy"),
    [
        (SftSettings(model="m", data="d", trainer={"workers": 17}), {}, "need 17 GPUs, and there are 16"),
        (GENERATE, {"engine": "vllm", "tensor_parallel": 16}, "more than a node's 8 GPUs"),
        (GENERATE, {"tensor_parallel": 2}, "needs rollout.engine=vllm"),
        (ppo(overlap=True, trainer={"workers": 16}), {}, "or set overlap=false"),
    ],
)
def test_an_impossible_layout_is_refused_with_its_remedy(stage, rollout, remedy):
    with pytest.raises(CharterError, match=remedy):
        layout(stage, **rollout)
