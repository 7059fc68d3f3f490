"""vLLM as a `TokenEngine`. It is given token ids, and no text passes through its tokenizer."""

from collections.abc import Iterator, Sequence
from typing import Any

import torch
from vllm import LLM, SamplingParams
from vllm.sampling_params import RequestOutputKind

from charter.data_prep.errors import CharterError
from charter.data_prep.settings import Sampling
from charter.training import hardware
from charter.training.models.folder import ModelFolder
from charter.training.models.shape import read_shape
from charter.training.models.weights import Bucket
from charter.training.rollout.chat import Completion, Stops
from charter.training.rollout.vllm.fit import size_cache
from charter.training.rollout.vllm.scoring import plan_queries, read_scores
from charter.training.settings import RolloutSettings
from charter.training.tree.prefix_tree import Span

_LEAST_TEMPERATURE = 0.01
_WEIGHTS, _CACHE = "weights", "kv_cache"


class VllmEngine:
    def __init__(self, folder: ModelFolder, settings: RolloutSettings, memory_share: float, shared: bool) -> None:
        ranks, on_gpu = settings.tensor_parallel or 1, hardware.gpus() > 0
        free = torch.cuda.mem_get_info()[0] if on_gpu else hardware.cache_bytes()
        cache = size_cache(read_shape(folder.path), settings, free, memory_share, shared)
        self._longest, self._stop_ids = cache.longest, folder.stop_ids
        self._asleep: set[str] = set()
        self._requests = 0
        self._llm = LLM(
            str(folder.path),
            runner="generate",
            config_format="hf",  # Mistral's folders also hold another layout, under names that no update has.
            load_format="hf",
            tokenizer_mode="hf",
            generation_config="vllm",
            logprobs_mode="processed_logprobs",  # As sampled: after the temperature and top_p.
            dtype=settings.dtype or hardware.default_dtype(),
            tensor_parallel_size=ranks,
            distributed_executor_backend="mp" if ranks > 1 else "uni",
            worker_extension_cls="charter.training.rollout.vllm.rank.WeightReceiver",
            enable_prefix_caching=True,
            max_num_seqs=settings.max_batch,
            max_model_len=cache.longest,
            kv_cache_memory_bytes=cache.size,
            # Given the cache's size, this only sets how much of a GPU must be free at the start. Others may hold most.
            gpu_memory_utilization=0.01,
            enable_sleep_mode=shared and on_gpu,
            enforce_eager=not on_gpu,
            use_tqdm_on_load=False,
        )

    def complete(self, completions: Sequence[Completion], sampling: Sampling, stops: Stops) -> None:
        if 0 < sampling.temperature < _LEAST_TEMPERATURE:
            raise CharterError(f"vLLM cannot sample at a temperature between 0 and {_LEAST_TEMPERATURE}.")
        requests = [(completion.prompt, self._parameters(completion, sampling)) for completion in completions]
        for index, output in self._run(requests):
            completion, (drawn,) = completions[index], output.outputs
            for token, logprobs in zip(drawn.token_ids, drawn.logprobs or [], strict=True):
                if not completion.stopped:
                    completion.tokens.append(token)
                    completion.logprobs.append(logprobs[token].logprob)
                    completion.stopped = stops(completion.tokens)
            if completion.stopped and not output.finished:
                self._llm.llm_engine.abort_request([output.request_id])

    def score(self, spans: Sequence[Span]) -> list[list[float]]:
        queries = plan_queries(spans)
        requests = [
            (list(query.tokens), SamplingParams(max_tokens=1, detokenize=False, **query.asks)) for query in queries
        ]
        return read_scores(spans, ((queries[index], output) for index, output in self._run(requests)))

    def load_weights(self, bucket: Bucket) -> None:
        self._wake(_WEIGHTS)  # The trainers are gathering weights, so the cache stays out of their way.
        self._llm.collective_rpc("receive_bucket", args=(bucket,))
        if not self._llm.reset_prefix_cache():
            raise CharterError("vLLM did not drop the prefixes that it had cached under the old weights.")

    def sleep(self) -> None:
        if _WEIGHTS not in self._asleep:
            self._wake(_CACHE)  # vLLM goes to sleep only from fully awake.
            self._llm.sleep(level=1)  # Level 2 discards the weights, and an update may bring only some of them.
            self._asleep = {_WEIGHTS, _CACHE}

    def _wake(self, *parts: str) -> None:
        if tags := [part for part in parts if part in self._asleep]:
            try:
                self._llm.wake_up(tags)
            except RuntimeError as error:
                raise CharterError(
                    f"vLLM could not take its memory back from the trainers: {error}\n"
                    "Lower rollout.cache_gb, or raise rollout.tensor_parallel or trainer.zero_stage."
                ) from None
            self._asleep -= set(tags)

    def _parameters(self, completion: Completion, sampling: Sampling) -> SamplingParams:
        return SamplingParams(
            temperature=sampling.temperature,
            top_p=sampling.top_p,
            seed=completion.rng.getrandbits(63),
            max_tokens=completion.limit,
            stop_token_ids=list(self._stop_ids),
            ignore_eos=True,
            logprobs=0,
            detokenize=False,
            output_kind=RequestOutputKind.DELTA,
        )

    def _run(self, requests: Sequence[tuple[list[int], SamplingParams]]) -> Iterator[tuple[int, Any]]:
        """Each output as it comes, after the index of its request."""
        needed = max((len(prompt) + parameters.max_tokens for prompt, parameters in requests), default=0)
        if needed > self._longest:  # Dropping it instead would make a stage's results depend on free memory.
            raise CharterError(
                f"A sequence needs {needed} tokens, and vLLM's cache holds {self._longest}. Raise rollout.cache_gb."
            )
        self._wake(_WEIGHTS, _CACHE)
        engine, first = self._llm.llm_engine, self._requests
        self._requests += len(requests)
        for number, (prompt, parameters) in enumerate(requests, first):
            engine.add_request(str(number), {"type": "token", "prompt_token_ids": prompt}, parameters)
        while engine.has_unfinished_requests():
            for output in engine.step():
                yield int(output.request_id) - first, output
