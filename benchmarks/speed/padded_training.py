"""A plain transformers training loop on padded batches: the peer on a GPU, where TRL may not be installed."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence
from transformers import AutoModelForCausalLM, AutoModelForSequenceClassification

from benchmarks.speed import training as shared
from benchmarks.speed.task import Lap, Task
from charter.data_prep.records import assistant
from charter.training import hardware
from charter.training.models.folder import ModelFolder
from charter.training.models.loading import add_lora
from charter.training.settings import LoraSettings


def reward(task: Task, micro_batch: int) -> list[Lap]:
    chat = ModelFolder(task.model).chat
    rows = [[chat.transcript([*p.messages, assistant(text)]) for text in p.responses] for p in shared.pairs(task)]

    def loss(model: Any, batch: Sequence[Any]) -> Tensor:
        ids = _padded([tokens for row in batch for tokens in row], pad := model.config.pad_token_id)
        first, second = model(ids, attention_mask=ids != pad).logits.view(-1, 2).T
        return -functional.logsigmoid(first - second).mean()

    settings = {"num_labels": 1, "pad_token_id": chat.tokenizer.pad_token_id}
    model = _load(task, AutoModelForSequenceClassification, **settings)
    return _train(task, model, loss, rows, shared.PAIRS_A_STEP * task.scale, micro_batch)


def sft(task: Task, micro_batch: int) -> list[Lap]:
    chat = ModelFolder(task.model).chat
    rows = [chat.exchange(pair.messages, pair.better) for pair in shared.pairs(task)]

    def loss(model: Any, batch: Sequence[Any]) -> Tensor:
        labels = _padded([[-100] * len(prompt) + answer for prompt, answer in batch], -100)
        return model(_padded([prompt + answer for prompt, answer in batch], 0), labels=labels).loss

    return _train(task, _load(task, AutoModelForCausalLM), loss, rows, len(rows), micro_batch)


def _load(task: Task, auto: Any, **settings: Any) -> Any:
    model = auto.from_pretrained(task.model, dtype=task.dtype if task.lora else "float32", use_cache=False, **settings)
    if task.lora:
        add_lora(model, LoraSettings())
    return model.to(hardware.device()).train()


def _padded(sequences: list[list[int]], filler: int) -> Tensor:
    return pad_sequence(list(map(torch.tensor, sequences)), True, filler).to(hardware.device())


def _train(
    task: Task, model: Any, loss: Callable[[Any, Sequence[Any]], Tensor], rows: list[Any], batch: int, micro_batch: int
) -> list[Lap]:
    trained, watch = [own for own in model.parameters() if own.requires_grad], shared.Stopwatch()
    optimizer = torch.optim.AdamW(trained, shared.LR, fused=True)
    watch.begin()
    for step in [*range(0, len(rows), batch)] * task.repeats:
        for start in range(step, step + batch, micro_batch):
            with torch.autocast(hardware.device().type, torch.bfloat16, enabled=task.dtype == "bfloat16"):
                mean = loss(model, rows[start : start + micro_batch])
            (mean * micro_batch / batch).backward()
        norm = torch.nn.utils.clip_grad_norm_(trained, 1)
        optimizer.step()
        optimizer.zero_grad()
        norm.item()  # Waits for the device.
        watch.log()
    return watch.laps(len(rows), task.repeats)
