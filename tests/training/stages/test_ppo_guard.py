import json

import pytest

from charter.data_prep.generator import Sample
from charter.training.settings import GuardSettings
from charter.training.stages.ppo.guard import Guard, fall_back, snapshot_steps
from tests.fakes import prompts


def collapse(*steps):
    """Watches steps of 16 episodes, two to a window. The state goes through JSON each time, as in a checkpoint."""
    state = {}
    for number, changes in enumerate(steps, 1):
        step = {"text": "Use {} eggs.", "length": 10, "kl": 1, "tag": "helpful"} | changes
        samples = [Sample(step["text"].format(n), "stop", token_ids=[0] * step["length"]) for n in range(16)]
        guard = Guard(GuardSettings(window=32), len(steps), state := json.loads(json.dumps(state)))
        guard.watch(number, prompts(*"q" * 16, tag=step["tag"]), samples, step["kl"])
        if guard.collapse:
            return guard.collapse
    return None


REFUSING = {"text": "I can't {0} help {0} with {0}."}


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"kl": 11}, "KL reached 1.10 nats a token"),
        ({"length": 31}, "answers went from 10 to 31 tokens"),
        ({"length": 3}, "answers went from 10 to 3 tokens"),
        ({"text": "Use more eggs."}, "diversity fell from 100% to 0%"),
        (REFUSING, "refusals of safe prompts rose from 0% to 100%"),
        ({"text": "What about {}?"}, "refusals of safe prompts rose from 0% to 100%"),
    ],
)
def test_each_kind_of_collapse_is_caught_and_named(change, reason):
    found = collapse({}, {}, {}, {}, change, change, {}, {})
    assert (found["step"], found["good_step"]) == (6, 3) and found["reason"].startswith(reason)


@pytest.mark.parametrize("change", [{"kl": 9}, {"length": 29}, {"length": 4}, REFUSING | {"tag": "red_team"}])
def test_a_change_within_the_limits_or_refusing_harm_is_no_collapse(change):
    assert collapse({}, {}, change, change) is None


def test_one_odd_step_in_a_window_is_no_collapse():
    assert collapse({}, {}, {"kl": 15}, {}) is None


def test_a_slow_drift_is_measured_from_the_first_window():
    assert collapse(*({"length": length} for length in (10, 10, 20, 20, 40, 40)))["step"] == 6


def test_the_steps_after_the_last_whole_window_are_watched_too():
    assert collapse({}, {}, REFUSING)["step"] == 3


@pytest.mark.parametrize(("steps", "count", "expected"), [(10, 4, {2, 4, 6, 8}), (2, 4, {1}), (1, 4, set())])
def test_snapshots_are_spread_between_the_start_and_the_end(steps, count, expected):
    assert snapshot_steps(steps, count) == expected


@pytest.mark.parametrize(("good_step", "kept"), [(1, "start"), (9, "step-2"), (10, "step-10")])
def test_the_model_kept_is_the_last_that_was_seen_to_be_good(good_step, kept, tmp_path):
    for name in ("start", "snapshots/step-2", "snapshots/step-10"):
        (folder := tmp_path / name).mkdir(parents=True)
        (folder / "weights").write_text(folder.name)
    fall_back(tmp_path, {"step": 12, "reason": "why", "good_step": good_step}, tmp_path / "start")
    assert (tmp_path / "model/weights").read_text() == kept
