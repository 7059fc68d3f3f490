"""vLLM and transformers as engines under Charter's stages, each called as its own users would call it for speed."""

import os
from collections.abc import Iterator, Sequence
from copy import deepcopy
from importlib import import_module
from typing import Any

import torch
from torch.nn.utils.rnn import pad_sequence
from transformers import AutoModelForCausalLM, GenerationConfig

from benchmarks.speed.task import Task
from charter.data_prep.chat import shared_length
from charter.data_prep.generator import Generator
from charter.data_prep.settings import Sampling
from charter.training import hardware
from charter.training.models.folder import ModelFolder
from charter.training.rollout.chat import ChatGenerator, Completion, Stops
from charter.training.tree.prefix_tree import Span


def peer(task: Task, engine: type["_Peer"], **settings: Any) -> Generator:
    folder = ModelFolder(task.model)
    own: Any = engine(task, folder.stop_ids, **settings)
    return ChatGenerator(folder, own)


class _Peer:
    def __init__(self, task: Task, stop_ids: list[int]) -> None:
        self._stop_ids = stop_ids

    def complete(self, completions: Sequence[Completion], sampling: Sampling, stops: Stops) -> None:
        answers = self._draw([own.prompt for own in completions], sampling) if completions else []
        for completion, tokens in zip(completions, answers, strict=True):
            end = next((place for place, token in enumerate(tokens, 1) if token in self._stop_ids), None)
            completion.tokens, completion.stopped = list(tokens[:end]), end is not None

    def score(self, spans: Sequence[Span]) -> list[list[float]]:
        """For options of one token, as a verdict's are. A dialogue is read once for all of its options."""
        contexts = sorted({tuple(span.tokens) for span in spans})
        letters = sorted({token for span in spans for token in span.targets})
        found = dict(zip(contexts, self._weigh(list(map(list, contexts)), letters), strict=True))
        return [[found[tuple(span.tokens)][letters.index(token)] for token in span.targets] for span in spans]

    def _draw(self, prompts: list[list[int]], sampling: Sampling) -> list[Sequence[int]]:
        raise NotImplementedError

    def _weigh(self, contexts: list[list[int]], letters: list[int]) -> list[list[float]]:
        raise NotImplementedError


class Vllm(_Peer):
    def __init__(self, task: Task, stop_ids: list[int]) -> None:
        super().__init__(task, stop_ids)
        # Left to itself it keeps a core from its arithmetic, which on two cores halves its rate.
        os.environ["VLLM_CPU_OMP_THREADS_BIND"] = ",".join(map(str, sorted(os.sched_getaffinity(0))))
        self._vllm = import_module("vllm")
        self._llm = self._vllm.LLM(
            str(task.model),
            dtype=task.dtype,
            enable_prefix_caching=True,
            max_model_len=4096,
            kv_cache_memory_bytes=2**31,  # As much as ours has.
            generation_config="vllm",
        )
        self._draw([[1, 2, 3]] * 4, Sampling(max_new_tokens=4))  # What its first call sets up is not timed.

    def _draw(self, prompts: list[list[int]], sampling: Sampling) -> list[Sequence[int]]:
        asks = {"temperature": sampling.temperature, "top_p": sampling.top_p, "stop_token_ids": self._stop_ids}
        return [output.token_ids for output in self._run(prompts, max_tokens=sampling.max_new_tokens, **asks)]

    def _weigh(self, contexts: list[list[int]], letters: list[int]) -> list[list[float]]:
        outputs = self._run(contexts, max_tokens=1, logprob_token_ids=letters)
        return [[output.logprobs[0][letter].logprob for letter in letters] for output in outputs]

    def _run(self, prompts: list[list[int]], **asks: Any) -> list[Any]:
        given, parameters = (
            [{"prompt_token_ids": own} for own in prompts],
            self._vllm.SamplingParams(detokenize=False, **asks),
        )
        return [result.outputs[0] for result in self._llm.generate(given, parameters, use_tqdm=False)]


class Generate(_Peer):
    """`generate`, on batches sorted by length. What all prompts start with is computed once, and its cache copied."""

    def __init__(self, task: Task, stop_ids: list[int], batch: int) -> None:
        super().__init__(task, stop_ids)
        self._model: Any = AutoModelForCausalLM.from_pretrained(task.model, dtype=task.dtype)
        self._batch = batch

    def _config(self, sampling: Sampling) -> GenerationConfig:
        ends = {"eos_token_id": self._stop_ids, "pad_token_id": self._stop_ids[0]}
        return GenerationConfig(
            **sampling.model_dump(include=set(Sampling.model_fields)), do_sample=True, top_k=0, **ends
        )

    def _draw(self, prompts: list[list[int]], sampling: Sampling) -> list[Sequence[int]]:
        drawn: dict[int, Sequence[int]] = {}
        for places, inputs in self._batches(prompts):
            output = self._model.generate(**inputs, generation_config=self._config(sampling))
            drawn.update(zip(places, output[:, inputs["input_ids"].shape[1] :].tolist(), strict=True))
        return [drawn[place] for place in range(len(prompts))]

    def _weigh(self, contexts: list[list[int]], letters: list[int]) -> list[list[float]]:
        config, found = self._config(Sampling(max_new_tokens=1)), dict[int, list[float]]()
        config.update(output_logits=True, return_dict_in_generate=True)
        for places, inputs in self._batches(contexts):
            (logits,) = self._model.generate(**inputs, generation_config=config).logits
            found.update(zip(places, logits.log_softmax(-1)[:, letters].tolist(), strict=True))
        return [found[place] for place in range(len(contexts))]

    @torch.no_grad()
    def _batches(self, prompts: list[list[int]]) -> Iterator[tuple[list[int], dict[str, Any]]]:
        start = max(1, shared_length(*(prompt[:-1] for prompt in prompts)))
        shared = self._model.base_model(prefix := torch.tensor([prompts[0][:start]]), use_cache=True).past_key_values
        order = sorted(range(len(prompts)), key=lambda place: len(prompts[place]))
        for first in range(0, len(order), self._batch):
            places, cache = order[first : first + self._batch], deepcopy(shared)
            cache.batch_repeat_interleave(len(places))
            rests = pad_sequence([torch.tensor(prompts[place][start:]) for place in places], True, -1, "left")
            ids = torch.cat([prefix.expand(len(places), -1), rests], dim=1)
            yield places, {"input_ids": ids.clamp(min=0), "attention_mask": (ids >= 0).long(), "past_key_values": cache}


class GenerateBatch(Generate):
    """`generate_batch`, with its continuous batching and prefix sharing. It gives no verdict's probabilities."""

    def __init__(self, task: Task, stop_ids: list[int], **batching: Any) -> None:
        super().__init__(task, stop_ids, batch=1)
        self._model.to(hardware.device())
        self._batching = import_module("transformers").ContinuousBatchingConfig(**batching)

    def _draw(self, prompts: list[list[int]], sampling: Sampling) -> list[Sequence[int]]:
        outputs = self._model.generate_batch(prompts, self._config(sampling), self._batching, persistent_manager=True)
        by_prompt: dict[tuple[int, ...], list[list[int]]] = {}
        for output in outputs.values():
            by_prompt.setdefault(tuple(output.prompt_ids), []).append(output.generated_tokens)
        return [by_prompt[tuple(prompt)].pop() for prompt in prompts]
