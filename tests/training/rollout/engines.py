"""The engines that hold a model themselves, as test parameters."""

from contextlib import contextmanager
from importlib.util import find_spec

import pytest

from charter.data_prep.records import user
from charter.training.rollout.native import NativeGenerator
from charter.training.rollout.worker import POLICY, RolloutWorker
from charter.training.settings import RolloutSettings
from tests.tiny import make_model

needs_vllm = pytest.mark.skipif(find_spec("vllm") is None, reason="vLLM, an optional extra, is not installed")
VLLM = pytest.param("vllm", marks=needs_vllm)
HELLO = [user("hello")]


def make_wide_model(folder, family="llama", **changes):
    """A tiny model with heads of 32, the narrowest that vLLM's attention takes, and layers that are all alike."""
    own = {"gemma": {"head_dim": 32}, "qwen2": {"use_sliding_window": False}, "qwen3": {"head_dim": 32}}.get(family, {})
    return make_model(folder, family, hidden_size=128, initializer_range=0.1, **own | changes)


def settings_for(engine, **changes):
    return RolloutSettings(engine=engine, **{"dtype": "float32", "cache_gb": 0.02} | changes)


def generator_for(folder, **changes):
    return NativeGenerator(folder, settings_for("native", **changes))


@contextmanager
def loaded(folder, engine, shared=False, **changes):
    """A rollout worker, and the generator of its policy."""
    worker = RolloutWorker()
    try:
        worker.load({POLICY: folder}, settings_for(engine, **changes), shared=shared)
        yield worker, worker.run(lambda generators: generators[POLICY])
    finally:
        worker.unload()
