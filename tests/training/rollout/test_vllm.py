"""What is particular to the `vllm` engine: its refusals, its memory and its processes."""

import os
import subprocess
import sys
from ipaddress import ip_address

import psutil
import pytest

from charter.data_prep.errors import CharterError
from charter.data_prep.generator import Request
from charter.data_prep.records import Record, user
from charter.data_prep.settings import Sampling
from charter.training.models.shape import ModelShape
from charter.training.rollout.vllm.fit import size_cache
from charter.training.rollout.vllm.generator import VllmGenerator
from charter.training.rollout.vllm.scoring import plan_queries
from charter.training.rollout.worker import RolloutWorker
from charter.training.settings import PpoSettings
from charter.training.stages.ppo.stage import ppo
from charter.training.tree.prefix_tree import Span
from charter.training.workers import InProcess
from tests.tiny import make_model
from tests.training.rollout.engines import HELLO, loaded, make_wide_model, needs_vllm, settings_for

GB = 2**30
EIGHT_B = ModelShape(layers=32, width=4096, heads=32, kv_heads=8, feed_forward=14336, vocabulary=128256, context=131072)
REQUESTS = [Request(HELLO, 0)]


def cache_for(free=80 * GB, share=1, shared=False, **changes):
    settings = settings_for("vllm", **{"dtype": "bfloat16", "cache_gb": None} | changes)
    return size_cache(EIGHT_B, settings, free, share, shared)


def test_a_missing_package_is_named_with_its_remedy(llama, monkeypatch):
    monkeypatch.setitem(sys.modules, "vllm", None)
    with pytest.raises(CharterError, match="'vllm' extra"):
        VllmGenerator(llama, settings_for("vllm"))


@pytest.mark.parametrize(
    ("ranks", "changes", "cause"),
    [
        (3, {}, "=3 does not divide .* 4 attention heads"),
        (2, {"hidden_size": 48, "num_attention_heads": 6, "num_key_value_heads": 3}, "3 key-value heads"),
        (2, {"intermediate_size": 49}, "width of 49"),
        (1, {"family": "qwen2"}, "sliding window in some layers only"),
        (1, {"reward": True}, "is a reward model"),
    ],
)
def test_a_model_that_cannot_be_run_is_refused_before_it_loads(ranks, changes, cause, tmp_path):
    with pytest.raises(CharterError, match=cause):
        VllmGenerator(make_model(tmp_path, **changes), settings_for("vllm", tensor_parallel=ranks))


def test_the_cache_leaves_room_for_other_models_and_for_trainers():
    spare = 80 * GB - 2 * EIGHT_B.parameters
    sizes = [cache_for().size, cache_for(share=1 / 2).size, cache_for(shared=True).size]
    assert sizes == pytest.approx([0.75 * spare, 0.25 * spare, 0.25 * spare], rel=1e-4)


def test_cache_gb_is_for_each_gpu_and_is_divided_among_models():
    one, split = cache_for(cache_gb=4, share=1 / 2), cache_for(cache_gb=4, share=1 / 2, tensor_parallel=2)
    assert one.size == split.size == 2 * GB
    assert (one.longest, split.longest) == (16384 - 512, 32768 - 512)  # A token takes 128 KB.


def test_the_cache_is_no_larger_than_a_full_batch_could_use():
    cache = cache_for(max_batch=1)
    assert (cache.size, cache.longest) == ((131072 + 512) * 2**17, 131072)


def test_weights_that_leave_no_room_for_a_cache_are_refused():
    with pytest.raises(CharterError, match=r"only 0 tokens. Raise rollout.tensor_parallel"):
        cache_for(free=12 * GB)


def test_short_options_share_cached_requests_and_a_long_one_takes_a_single_request():
    queries = plan_queries([Span.answer([1, 2], option) for option in ([3], [4], [4, 5], [6] * 20)])
    assert [(query.tokens, query.asks) for query in queries] == [
        ((1, 2), {"logprob_token_ids": [3, 4], "prompt_logprobs": None}),
        ((1, 2, 4), {"logprob_token_ids": [5], "prompt_logprobs": None}),
        ((1, 2, *[6] * 19), {"logprob_token_ids": [6], "prompt_logprobs": 0}),
    ]


@needs_vllm
def test_what_it_cannot_do_is_an_error_and_so_is_its_death(tmp_path):
    before = set(psutil.Process().children())
    with loaded(make_wide_model(tmp_path), "vllm", cache_gb=2**-10) as (_, generator):
        with pytest.raises(CharterError, match=r"cache holds 512. Raise rollout.cache_gb"):
            generator.sample(REQUESTS, Sampling(max_new_tokens=600))
        with pytest.raises(CharterError, match="temperature"):
            generator.sample(REQUESTS, Sampling(temperature=0.001))
        assert generator.sample(REQUESTS, Sampling(max_new_tokens=2))[0].token_ids

        (process,) = set(psutil.Process().children()) - before
        process.kill()
        with pytest.raises(CharterError, match="vLLM died"):
            generator.sample(REQUESTS, Sampling())


@needs_vllm
def test_a_folder_with_no_weights_is_an_error_that_leaves_no_process(tmp_path):
    (make_wide_model(tmp_path) / "model.safetensors").unlink()
    before = set(psutil.Process().children(recursive=True))
    with pytest.raises(CharterError, match=r"vLLM failed in 'load'.*weights"):
        VllmGenerator(tmp_path, settings_for("vllm"))
    assert set(psutil.Process().children(recursive=True)) <= before


@needs_vllm
@pytest.mark.parametrize("lora", [False, True])
def test_ppo_samples_from_the_weights_that_it_trains(lora, workspace, tmp_path):
    settings = PpoSettings(
        model=str(make_wide_model(tmp_path / "policy")),
        reward_model=str(make_model(tmp_path / "reward", reward=True)),
        data="prompts",
        steps=3,
        episodes=8,
        temperature=0.8,
        max_new_tokens=8,
        trainer={"dtype": "float32", "lr": 0.001, "batch_size": 4, "lora": lora},
    )
    prompts = [Record(id=str(index), messages=[user(f"question {index}")]) for index in range(5)]
    space, pool = workspace(settings), InProcess(RolloutWorker())
    try:
        ppo(prompts, settings, space, pool, settings_for("vllm"))
    finally:
        pool.each(RolloutWorker.unload)
    assert [metrics["logprob_gap"] for metrics in space.journal.steps.values()] == pytest.approx([0] * 3, abs=1e-4)
    assert abs(space.journal.steps[3]["kl"]) > 1e-3


WORKER = """
import sys
from pathlib import Path
from charter.training import hardware
from tests.training.rollout.engines import loaded

with loaded(Path(sys.argv[1]), "vllm", tensor_parallel=min(hardware.gpus() or 2, 2)):
    print("loaded", flush=True)
    input()
print("unloaded", flush=True)
input()
"""


@needs_vllm
@pytest.mark.parametrize("end", ["unloaded", "killed"])
def test_its_processes_listen_on_loopback_alone_and_end_with_the_model_or_the_worker(end, tmp_path):
    command = [sys.executable, "-c", WORKER, make_wide_model(tmp_path)]
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}
    with subprocess.Popen(command, env=environment, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as worker:
        try:
            assert "loaded\n" in worker.stdout
            processes = psutil.Process(worker.pid).children(recursive=True)
            sockets = [socket for process in processes for socket in process.net_connections()]
            assert sockets and all(ip_address(socket.laddr.ip).is_loopback for socket in sockets)
            if end == "killed":
                worker.kill()
            else:
                print(file=worker.stdin, flush=True)
                assert "unloaded\n" in worker.stdout
            _, left = psutil.wait_procs(processes, timeout=20 if end == "killed" else 2)
            assert [process for process in left if process.status() != psutil.STATUS_ZOMBIE] == []
        finally:
            worker.kill()
