"""What Charter adds to each of vLLM's ranks. vLLM imports this module there, before it builds the model."""

from typing import Any

import torch
from vllm.config import set_current_vllm_config
from vllm.model_executor.layers import utils, vocab_parallel_embedding
from vllm.platforms import current_platform

from charter.training.models.weights import Bucket, unpack


class WeightReceiver:
    """vLLM mixes this into its own worker class."""

    @torch.no_grad()
    def receive_bucket(self: Any, bucket: Bucket) -> None:
        """The model's own loader renames, fuses and shards each weight, and copies it into place.

        vLLM's `reload_weights` rebuilds whole layers instead. It would lose the keys and values of a fused
        projection whose queries alone have changed, or have come in an earlier bucket.
        """
        with set_current_vllm_config(self.vllm_config):
            self.get_model().load_weights(unpack(bucket, self.model_config.dtype).items())


def _keep_plain(layer: Any, *_: object, **__: object) -> None:
    layer.cpu_linear = torch.nn.functional.linear


if current_platform.is_cpu():
    # A CPU build would repack each matrix into a private copy, which no update reaches. A GPU reads them in place.
    utils.dispatch_cpu_unquantized_gemm = vocab_parallel_embedding.dispatch_cpu_unquantized_gemm = _keep_plain
