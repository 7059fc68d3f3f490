"""Two sampled answers to each of 64 short hh-rlhf prompts, at temperature 1 and up to 64 new tokens."""

import time
from functools import partial

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from benchmarks.task import Task, Workload
from charter.data_prep.generator import Request
from charter.data_prep.records import Message
from charter.data_prep.settings import Sampling
from charter.training.rollout.native import NativeGenerator
from charter.training.settings import RolloutSettings

PROMPTS, SAMPLES, NEW_TOKENS = 64, 2, 64


def _dialogues(task: Task) -> list[list[Message]]:
    """Each pair's first user turn, shortest first, which spares the peer some padding."""
    openers = sorted((pair.messages[0] for pair in task.pairs[:PROMPTS]), key=lambda message: len(message.content))
    return [[opener] for opener in openers for _ in range(SAMPLES)]


def ours(task: Task) -> float:
    generator = NativeGenerator(task.model, RolloutSettings(dtype=task.dtype))
    requests = [Request(messages, seed) for seed, messages in enumerate(_dialogues(task))]
    start = time.perf_counter()
    samples = generator.sample(requests, Sampling(max_new_tokens=NEW_TOKENS))
    return sum(len(sample.token_ids) for sample in samples) / (time.perf_counter() - start)


def transformers(task: Task, batch: int) -> float:
    tokenizer = AutoTokenizer.from_pretrained(task.model, padding_side="left")
    model = AutoModelForCausalLM.from_pretrained(task.model, dtype=task.dtype)
    dialogues = [[message.model_dump() for message in messages] for messages in _dialogues(task)]
    torch.manual_seed(0)
    tokens, start = 0, time.perf_counter()
    for first in range(0, len(dialogues), batch):
        inputs = tokenizer.apply_chat_template(
            dialogues[first : first + batch], add_generation_prompt=True, padding=True, return_tensors="pt"
        )
        output = model.generate(
            **inputs, do_sample=True, temperature=1.0, top_k=0, top_p=1.0, max_new_tokens=NEW_TOKENS
        )
        for answer in output[:, inputs["input_ids"].shape[1] :].tolist():
            tokens += answer.index(tokenizer.eos_token_id) + 1 if tokenizer.eos_token_id in answer else len(answer)
    return tokens / (time.perf_counter() - start)


WORKLOAD = Workload(
    "tokens/s", ours, "transformers", {f"batch {size}": partial(transformers, batch=size) for size in (32, 64, 128)}
)
