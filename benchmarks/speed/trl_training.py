"""TRL's side of the training workloads. Its weights are float32 under autocast, as our master weights are."""

from collections.abc import Sequence
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from datasets import Dataset
from transformers import AutoModelForCausalLM, AutoModelForSequenceClassification, AutoTokenizer, TrainerCallback

from benchmarks.speed import training as shared
from benchmarks.speed.task import Lap, Task
from charter.data_prep.records import Message, assistant


def reward(task: Task, micro_batch: int, **settings: Any) -> list[Lap]:
    rows = [{side: row["prompt"] + row[side] for side in ("chosen", "rejected")} for row in _pairs(task)]
    return _train(task, "Reward", rows, shared.PAIRS_A_STEP, micro_batch, max_length=2048, **settings)


def dpo(task: Task, micro_batch: int, **settings: Any) -> list[Lap]:
    reference = AutoModelForCausalLM.from_pretrained(task.model, dtype=task.dtype)
    return _train(
        task,
        "DPO",
        _pairs(task),
        shared.PAIRS_A_STEP,
        micro_batch,
        {"ref_model": reference},
        max_length=2048,
        **settings,
    )


def sft(task: Task, micro_batch: int, **settings: Any) -> list[Lap]:
    turns = (_plain(record.messages) for record in shared.conversations(task))
    rows = [{"prompt": own[:-1], "completion": own[-1:]} for own in turns]
    return _train(task, "SFT", rows, shared.PAIRS, micro_batch, max_length=None, **settings)


def grpo(task: Task, micro_batch: int) -> list[Lap]:
    def length(completions: list[list[dict[str, str]]], **_: Any) -> list[float]:
        return [float(len(completion[0]["content"])) for completion in completions]

    rows = [{"prompt": _plain(record.messages)} for record in shared.prompts(task, shared.EPISODES // shared.GROUP)]
    settings = {"num_generations": shared.GROUP, "max_completion_length": shared.NEW_TOKENS, "beta": shared.KL_COEF}
    return _train(
        task, "GRPO", rows, shared.EPISODES, micro_batch, {"reward_funcs": length}, shared.EPISODES, **settings
    )


def ppo(task: Task, micro_batch: int) -> list[Lap]:
    """It needs TRL 1.9.2, the last that has PPO."""
    trl, watch = import_module("trl.experimental.ppo"), shared.Stopwatch()
    tokenizer = AutoTokenizer.from_pretrained(task.model, padding_side="left")
    tokenizer.pad_token = tokenizer.convert_ids_to_tokens(0)  # It tells padding from an answer's end by its id.
    dialogues = [_plain(record.messages) for record in shared.prompts(task, shared.EPISODES)]
    ids = tokenizer.apply_chat_template(dialogues, add_generation_prompt=True)["input_ids"]
    with TemporaryDirectory() as scratch:
        scorer = shared.write_scorer(task.model, Path(scratch))
        config = trl.PPOConfig(
            **_arguments(task, scratch, shared.EPISODES, micro_batch),
            total_episodes=shared.EPISODES * task.scale * task.repeats,
            num_ppo_epochs=1,
            local_rollout_forward_batch_size=shared.EPISODES,
            response_length=shared.NEW_TOKENS,
            stop_token="eos",
            temperature=1.0,
            kl_coef=shared.KL_COEF,
            num_sample_generations=0,
        )
        policies = [AutoModelForCausalLM.from_pretrained(task.model, dtype=own) for own in (torch.float32, task.dtype)]
        score, value = (
            AutoModelForSequenceClassification.from_pretrained(scorer, dtype=own) for own in (task.dtype, torch.float32)
        )
        data = Dataset.from_dict({"input_ids": ids})
        trl.PPOTrainer(config, tokenizer, *policies, score, data, value, callbacks=[_Timing(watch)]).train()
    return watch.laps(shared.EPISODES * task.scale, task.repeats)


class _Timing(TrainerCallback):
    def __init__(self, watch: shared.Stopwatch) -> None:
        self._watch = watch

    def on_train_begin(self, *_: Any, **__: Any) -> None:
        self._watch.begin()

    def on_step_end(self, *_: Any, **__: Any) -> None:
        self._watch.log()


def _train(
    task: Task,
    method: str,
    rows: list[dict[str, Any]],
    batch: int,
    micro_batch: int,
    parts: dict[str, Any] | None = None,
    units: int = shared.PAIRS,
    **settings: Any,
) -> list[Lap]:
    trl, watch, compiled = import_module("trl"), shared.Stopwatch(), settings.pop("compiled", False)
    with TemporaryDirectory() as scratch:
        settings |= _arguments(task, scratch, batch, micro_batch) | {"model_init_kwargs": {"dtype": "float32"}}
        config, data = getattr(trl, f"{method}Config")(**settings), Dataset.from_list(rows)
        make = getattr(trl, f"{method}Trainer")
        trainer = make(str(task.model), args=config, train_dataset=data, callbacks=[_Timing(watch)], **parts or {})
        # One layer's code serves them all. Compiling falls in the first lap, which the median leaves out.
        for model in filter(None, (trainer.model, getattr(trainer, "ref_model", None))) if compiled else ():
            for layer in model.base_model.layers:
                layer.compile(dynamic=True)
        trainer.train()
    return watch.laps(units * task.scale, task.repeats)


def _arguments(task: Task, folder: str, batch: int, micro_batch: int) -> dict[str, Any]:
    return {
        "output_dir": folder,
        "num_train_epochs": task.repeats,
        "learning_rate": shared.LR,
        "per_device_train_batch_size": micro_batch,
        "gradient_accumulation_steps": batch * task.scale // micro_batch,
        "bf16": task.dtype == "bfloat16",
        "gradient_checkpointing": False,
        "optim": "adamw_torch_fused",
        "use_cpu": True,
        "save_strategy": "no",
        "report_to": "none",
        "disable_tqdm": True,
    }


def _pairs(task: Task) -> list[dict[str, Any]]:
    return [
        {"prompt": _plain(pair.messages)}
        | {side: _plain([assistant(text)]) for side, text in zip(("chosen", "rejected"), pair.responses, strict=True)}
        for pair in shared.pairs(task)
    ]


def _plain(messages: Sequence[Message]) -> list[dict[str, str]]:
    return [message.model_dump() for message in messages]
