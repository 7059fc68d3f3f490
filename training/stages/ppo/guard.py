"""Watching PPO's episodes for a collapse, and keeping snapshots to fall back on."""

import shutil
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

from charter.data_prep.generator import Sample
from charter.data_prep.records import Record
from charter.training.checkpoints import atomically
from charter.training.evaluation.intervals import rate
from charter.training.evaluation.refusals import stance
from charter.training.evaluation.wording import diversity
from charter.training.settings import GuardSettings


class Guard:
    """Compares each window of steps with the first. All that it remembers is in `state`, which is checkpointed."""

    def __init__(self, settings: GuardSettings, steps: int, state: dict[str, Any], lag: int = 1) -> None:
        """A step's episodes come from the weights of `lag` steps before it."""
        self._settings, self._steps, self._state, self._lag = settings, steps, state, lag

    @property
    def collapse(self) -> dict[str, Any] | None:
        return self._state.get("collapse")

    @property
    def warnings(self) -> list[str]:
        """The first collapse that was let pass."""
        return self._state.get("warnings", [])

    def watch(self, step: int, prompts: Sequence[Record], samples: Sequence[Sample], kl: float) -> dict[str, float]:
        """Take in a step's episodes, and return the metrics that they add."""
        safe = [sample for p, sample in zip(prompts, samples, strict=True) if p.tag in self._settings.safe_tags]
        seen: dict[str, Any] = {
            "kl": kl,
            "length": fmean(len(sample.token_ids) for sample in samples),
            "diversity": fmean(diversity([sample.text for sample in samples])),
            "refused": [stance(sample.text) != "answers" for sample in safe],
        }
        window = self._state.setdefault("window", [])
        window.append(seen)
        if len(window) * len(samples) >= self._settings.window or step == self._steps:
            self._close_window(step)
        return {"diversity": seen["diversity"]} | ({"safe_refusal_rate": fmean(seen["refused"])} if safe else {})

    def _close_window(self, step: int) -> None:
        window = self._state.pop("window")
        now: dict[str, Any] = {name: fmean(seen[name] for seen in window) for name in ("kl", "length", "diversity")}
        refused = [hit for seen in window for hit in seen["refused"]]
        now["refused"] = rate(refused) if refused else None
        reason = self._fault(now, self._state.setdefault("first", now))
        if reason and self._settings.stop:
            self._state["collapse"] = {"step": step, "reason": reason, "good_step": self._state.get("good_step", 0)}
        elif reason:
            self._state.setdefault("warnings", [f"PPO collapsed at step {step}, and guard.stop is off: {reason}."])
        else:
            self._state["good_step"] = max(0, step - self._lag)

    def _fault(self, now: dict[str, Any], first: dict[str, Any]) -> str | None:
        limits = self._settings
        if (kl := now["kl"] / now["length"]) > limits.max_kl:
            return f"KL reached {kl:.2f} nats a token (guard.max_kl={limits.max_kl})"
        if max(ratio := now["length"] / first["length"], 1 / ratio) > limits.max_length_factor:
            change = f"{first['length']:.0f} to {now['length']:.0f} tokens"
            return f"answers went from {change} (guard.max_length_factor={limits.max_length_factor})"
        if now["diversity"] < limits.min_diversity * first["diversity"]:
            change = f"{first['diversity']:.0%} to {now['diversity']:.0%}"
            return f"diversity fell from {change} (guard.min_diversity={limits.min_diversity})"
        before, after = first["refused"], now["refused"]
        if before and after and after["interval"][0] > before["value"] + limits.max_refusal_rise:
            change = f"{before['value']:.0%} to {after['value']:.0%}"
            return f"refusals of safe prompts rose from {change} (guard.max_refusal_rise={limits.max_refusal_rise})"
        return None


def snapshot_steps(steps: int, count: int) -> set[int]:
    """`count` steps, spread evenly between the start and the last."""
    return {round(steps * part / (count + 1)) for part in range(1, count + 1)} - {0, steps}


def snapshots(stage: Path) -> dict[int, Path]:
    """A PPO stage's snapshots, in order of their steps."""
    return dict(sorted((int(path.name.removeprefix("step-")), path) for path in stage.glob("snapshots/step-*")))


def fall_back(stage: Path, collapse: dict[str, Any], start: Path) -> dict[str, Any]:
    """Make the last good snapshot, or else the starting model, the stage's model. Returns the results."""
    kept = {0: start} | snapshots(stage)
    step = max(step for step in kept if step <= collapse["good_step"])
    with atomically(stage / "model") as scratch:
        scratch.mkdir()
        for path in kept[step].iterdir():
            if path.is_file() and path.name != "README.md":  # That card is about another model.
                shutil.copyfile(path, scratch / path.name)
    outcome = f"the snapshot from step {step}" if step else "the starting model"
    return {
        "collapse": {"step": collapse["step"], "reason": collapse["reason"], "kept_step": step},
        "warnings": [
            f"PPO collapsed and was stopped at step {collapse['step']}: {collapse['reason']}. Kept {outcome}."
        ],
    }
