"""Whether vLLM can run a model, and how much of each GPU its cache gets. Nothing here imports vLLM."""

from dataclasses import dataclass

from charter.data_prep.errors import CharterError
from charter.training import defaults, hardware
from charter.training.models.folder import ModelFolder
from charter.training.models.shape import ModelShape, read_shape
from charter.training.settings import RolloutSettings

_SPARE_TOKENS = 512
"""vLLM rounds the cache down and a sequence up to whole blocks, and reserves one. A block has 16 to 128 tokens."""


@dataclass(frozen=True)
class Cache:
    size: int
    """Bytes on each GPU."""
    longest: int
    """Tokens in the longest sequence that both the model and the cache can hold."""


def check_model(folder: ModelFolder, ranks: int) -> None:
    if folder.is_reward_model:
        raise CharterError(f"vLLM is for models that write text, and {folder.path} is a reward model.")
    if len(set(getattr(folder.config, "layer_types", None) or ())) > 1:
        raise CharterError(f"{folder.path} has a sliding window in some layers only. Use rollout.engine=native for it.")
    shape = read_shape(folder.path)
    kv_heads = shape.kv_heads or shape.heads
    # Ranks that outnumber the key-value heads hold copies of them.
    if shape.heads % ranks or shape.inner_width % ranks or (kv_heads % ranks and ranks % kv_heads):
        raise CharterError(
            f"rollout.tensor_parallel={ranks} does not divide {folder.path} evenly. It has {shape.heads} attention "
            f"heads, {kv_heads} key-value heads and a feed-forward width of {shape.inner_width}."
        )


def size_cache(shape: ModelShape, settings: RolloutSettings, free: int, memory_share: float, shared: bool) -> Cache:
    """`free` is the bytes that one GPU has left, before this model's weights."""
    ranks, itemsize = settings.tensor_parallel or 1, hardware.torch_dtype(settings.dtype).itemsize
    token_bytes = 2 * shape.layers * shape.kv_width * itemsize // min(ranks, shape.kv_heads or shape.heads)
    if settings.cache_gb:
        budget, remedy = settings.cache_gb * 2**30, "Raise rollout.cache_gb."
    else:
        part = defaults.vllm_cache_share(shared, memory_share < 1)
        budget, remedy = part * (free - shape.parameters * itemsize / ranks), "Raise rollout.tensor_parallel."
    tokens = min(int(memory_share * budget / token_bytes), settings.max_batch * (shape.context + _SPARE_TOKENS))
    if tokens <= _SPARE_TOKENS:
        raise CharterError(f"vLLM's cache would hold only {max(tokens, 0)} tokens. {remedy}")
    return Cache(tokens * token_bytes, min(shape.context, tokens - _SPARE_TOKENS))
