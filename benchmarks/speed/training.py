"""The training workloads, and our side of each: the stage as `charter run` calls it, in this process."""

import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from itertools import pairwise
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from benchmarks.speed.task import Lap, Task
from charter.data_prep.errors import CharterError
from charter.data_prep.records import Preference, Record, assistant
from charter.launch.recipe import KINDS
from charter.training.models.folder import ModelFolder
from charter.training.models.loading import ModelSpec, load_model
from charter.training.rollout.worker import RolloutWorker
from charter.training.settings import RolloutSettings
from charter.training.stages.dpo import dpo
from charter.training.stages.loop import Workspace
from charter.training.stages.ppo.stage import ppo
from charter.training.stages.reward import reward
from charter.training.stages.sft import sft
from charter.training.trainer import Trainer
from charter.training.workers import InProcess

PAIRS, PAIRS_A_STEP = 16, 8
EPISODES, NEW_TOKENS, GROUP = 16, 64, 4
LR, KL_COEF = 1e-6, 0.04


class _Trained(Exception):
    """Ends our stage after its last step. Saving and exporting follow, and are timed on neither side."""


class Stopwatch:
    """Times steps, as our journal or from a peer's callback."""

    pausing = False

    def __init__(self) -> None:
        self._times: list[float] = []
        self._total = 0

    def begin(self, done: int = 0, total: int = 0) -> None:
        self._times, self._total = [time.perf_counter()], total

    def log(self, step: int = -1, metrics: Mapping[str, float] | None = None) -> None:
        self._times.append(time.perf_counter())
        if step == self._total:
            raise _Trained

    def laps(self, units: int, repeats: int) -> list[Lap]:
        ends = self._times[:: (len(self._times) - 1) // repeats]
        return [Lap(units, end - start) for start, end in pairwise(ends)]


def pairs(task: Task) -> list[Preference]:
    if len(task.pairs) < (count := PAIRS * task.scale):
        raise CharterError(f"A lap needs {count} pairs, and the data has {len(task.pairs)}.")
    return task.pairs[:count]


def conversations(task: Task) -> list[Record]:
    """Dialogues with their better answers, as revisions and helpful answers are: only the last turn is learned."""
    return [Record(id=p.id, messages=[*p.messages, assistant(p.better)]) for p in pairs(task)]


def prompts(task: Task, count: int) -> list[Record]:
    return [Record(id=pair.id, messages=pair.messages) for pair in pairs(task)[: count * task.scale]]


def write_scorer(model: Path, folder: Path) -> Path:
    """The model with an untrained score head, which costs as much as a trained one."""
    load_model(ModelSpec(model, "score", "bfloat16", new_head_scale=1)).save_pretrained(path := folder / "scorer")
    ModelFolder(model).chat.tokenizer.save_pretrained(path)
    return path


def our_reward(task: Task) -> list[Lap]:
    return _ours(task, "reward", reward, pairs(task), PAIRS, PAIRS_A_STEP, held_out=0)


def our_dpo(task: Task) -> list[Lap]:
    return _ours(task, "dpo", dpo, pairs(task), PAIRS, PAIRS_A_STEP)


def our_sft(task: Task) -> list[Lap]:
    return _ours(task, "sft", sft, conversations(task), PAIRS, PAIRS, turns="last")


def our_ppo(task: Task) -> list[Lap]:
    with TemporaryDirectory() as scratch:
        return _our_rl(task, 1, reward_model=str(write_scorer(task.model, Path(scratch))))


def our_grpo(task: Task) -> list[Lap]:
    with TemporaryDirectory() as scratch:
        (function := Path(scratch, "length.py")).write_text("def reward(messages, answer):\n    return len(answer)\n")
        return _our_rl(task, GROUP, advantage="grpo", reward_function=str(function))


def _our_rl(task: Task, n: int, **settings: Any) -> list[Lap]:
    stage = partial(ppo, pool=InProcess(RolloutWorker()), rollout=RolloutSettings())
    settings |= {
        "n": n,
        "episodes": EPISODES * task.scale,
        "max_new_tokens": NEW_TOKENS,
        "kl_coef": KL_COEF,
        "snapshots": 0,
    }
    return _ours(task, "ppo", stage, prompts(task, EPISODES // n), EPISODES, EPISODES, **settings)


def _ours(
    task: Task, kind: str, stage: Callable[..., object], rows: Sequence[Record], units: int, batch: int, **given: Any
) -> list[Lap]:
    """An epoch is a lap."""
    trainer = {"batch_size": batch * task.scale, "dtype": task.dtype, "epochs": task.repeats, "lr": LR}
    trainer |= {"lora": True, "micro_batch_tokens": 4096} if task.lora else {}  # What fits 80 GB at 8B.
    given |= {"model": str(task.model), "data": "rows", "max_drop_share": 0, "trainer": trainer}
    settings, watch = KINDS[kind].model_validate(given), Stopwatch()
    with TemporaryDirectory() as scratch, suppress(_Trained):
        trainers = InProcess(Trainer(0, 1, Path(scratch, "group").as_uri()))
        models = {name: ModelFolder(Path(name)) for name in settings.models().values()}
        stage(rows, settings, Workspace(Path(scratch), models, trainers, watch))
    return watch.laps(units * task.scale, task.repeats)
