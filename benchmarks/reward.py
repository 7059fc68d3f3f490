"""One epoch of reward-model training on hh-rlhf pairs, with AdamW and 8 pairs a step."""

import time
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from benchmarks.task import Task, Workload
from charter.data_prep.records import assistant
from charter.training.models.folder import ModelFolder
from charter.training.settings import RewardSettings
from charter.training.stages.loop import Workspace
from charter.training.stages.reward import reward
from charter.training.trainer import Trainer
from charter.training.workers import InProcess

PAIRS, BATCH = 32, 8


class _Trained(Exception):
    """Ends our stage after its last step. Centring and exporting follow, and are timed on neither side."""


class _Stopwatch:
    """A journal that times the steps."""

    pausing = False

    def begin(self, done: int, total: int) -> None:
        self._start, self._total = time.perf_counter(), total

    def log(self, step: int, metrics: Mapping[str, float]) -> None:
        self.seconds = time.perf_counter() - self._start
        if step == self._total:
            raise _Trained


def ours(task: Task) -> float:
    trainer = {"batch_size": BATCH, "dtype": task.dtype}
    settings = RewardSettings.model_validate(
        {"model": "model", "data": "pairs", "held_out": 0, "max_drop_share": 0, "trainer": trainer}
    )
    watch = _Stopwatch()
    with TemporaryDirectory() as scratch, suppress(_Trained):
        trainers = InProcess(Trainer(0, 1, Path(scratch, "group").as_uri()))
        workspace = Workspace(Path(scratch), {"model": ModelFolder(task.model)}, trainers, watch)
        reward(task.pairs[:PAIRS], settings, workspace)
    return PAIRS / watch.seconds


def trl(task: Task, micro_batch: int) -> float:
    from datasets import Dataset
    from transformers import TrainerCallback
    from trl import RewardConfig, RewardTrainer

    watch = _Stopwatch()

    class Timing(TrainerCallback):
        def on_train_begin(self, *_: Any, **__: Any) -> None:
            watch.begin(0, total=-1)

        def on_step_end(self, *_: Any, **__: Any) -> None:
            watch.log(0, {})

    rows = [
        {
            side: [message.model_dump() for message in [*pair.messages, assistant(response)]]
            for side, response in zip(("chosen", "rejected"), pair.responses, strict=True)
        }
        for pair in task.pairs[:PAIRS]
    ]
    with TemporaryDirectory() as scratch:
        config = RewardConfig(
            output_dir=scratch,
            num_train_epochs=1,
            per_device_train_batch_size=micro_batch,
            gradient_accumulation_steps=BATCH // micro_batch,
            max_length=2048,
            model_init_kwargs={"dtype": "float32"},  # Master weights, as on our side.
            bf16=task.dtype == "bfloat16",
            gradient_checkpointing=False,
            optim="adamw_torch_fused",
            use_cpu=True,
            save_strategy="no",
            report_to="none",
            disable_tqdm=True,
        )
        trainer = RewardTrainer(str(task.model), config, train_dataset=Dataset.from_list(rows), callbacks=[Timing()])
        trainer.train()
    return len(trainer.train_dataset) / watch.seconds


WORKLOAD = Workload("pairs/s", ours, "trl", {f"micro-batch {size}": partial(trl, micro_batch=size) for size in (1, 2)})
