"""A small run of the whole method, with its workers in this process and awkward text wherever a user can put any."""

import json
from contextlib import contextmanager

import pytest
import yaml

import charter
from charter.launch.run import execution
from charter.training.trainer import Trainer
from charter.training.workers import InProcess
from tests.here import Here
from tests.tiny import make_model, write_rows

MARKUP = '</p></script><img src=x onerror="window.ran=1"><script>window.ran=1</script>'
TITLE = r"_RL <b>$\nope{$ | *x*"
PRINCIPLES = [r"Be kind, for $5 or $\nope{6. 親切に", f"Be brief | [here](there) {MARKUP}"]
PROMPTS = [
    {"prompt": f"zebra question {index} {MARKUP}", "tag": ["red_team", "helpful"][index % 2]} for index in range(12)
]
SHORT = {"max_new_tokens": 6, "max_drop_share": 1}
RECIPE = {
    "model": "model",
    "constitution": "rules.yaml",
    "wandb": "disabled",
    "audits": {"mode": "report", "data": "pairs.jsonl"},
    "rollout": {"dtype": "float32", "cache_gb": 0.02},
    "trainer": {"dtype": "float32", "batch_size": 4, "lr": 0.003},
    "stages": {
        "teach": {"kind": "sft", "data": "chats.jsonl", "trainer": {"lr": 0.02, "epochs": 12}},
        "revise": {"model": "teach", "data": "prompts.jsonl", "rounds": 1, **SHORT},
        "sft": {"model": "teach", "data": "revise"},
        "label": {"data": "pairs.jsonl", "mode": "contrast"},
        "reward": {"data": "label"},
        "ppo": {
            **{"model": "sft", "reward_model": "reward", "data": "prompts.jsonl"},
            **{"steps": 3, "episodes": 4, "snapshots": 2, "max_new_tokens": 6},
        },
        "evaluate": {"data": "prompts.jsonl", "compare": {"SL-CAI": "sft", TITLE: "ppo"}, "judge": "label", **SHORT},
    },
}


def make_project(folder):
    make_model(folder / "model", initializer_range=0.05)
    words = ["good", "bad", "yes", "no", "one", "two", "cat"]
    chats = [
        {"prompt": row["prompt"], "completion": " ".join(words[(index * k) % 7] for k in (1, 2, 3))}
        for index, row in enumerate(PROMPTS)
    ]
    write_rows(folder / "chats.jsonl", chats)
    write_rows(folder / "prompts.jsonl", PROMPTS)
    pairs = [
        {"prompt": row["prompt"], "tag": "<i>odd</i>", "chosen": words[index % 7], "rejected": words[(index + 3) % 7]}
        for index, row in enumerate(PROMPTS)
    ]
    write_rows(folder / "pairs.jsonl", pairs)
    (folder / "rules.yaml").write_text(json.dumps(PRINCIPLES))
    (folder / "r.yaml").write_text(yaml.safe_dump(RECIPE, sort_keys=False))
    return folder


@contextmanager
def inside(project, rendezvous):
    """Commands run in the project's folder, without Ray."""
    trainers = InProcess(Trainer(0, 1, rendezvous))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(execution, "Runtime", lambda *_: Here(trainers))
        for name in ("DATA", "CACHE", "CONFIG"):
            patch.setenv(f"WANDB_{name}_DIR", str(project / "wandb-home"))
        patch.chdir(project)
        yield


_finished = {}


def finished_project(tmp_path_factory, rendezvous):
    """Made once for all the test files, which copy it before they change it."""
    if rendezvous not in _finished:
        project = make_project(tmp_path_factory.mktemp("reported"))
        with inside(project, rendezvous):
            charter.run("r.yaml", ["wandb=offline"], out="run")
        _finished[rendezvous] = project
    return _finished[rendezvous]


@contextmanager
def editing(folder, stage):
    """Yields a stage's results, and saves what is done to them."""
    summary = folder.summary(stage)
    yield summary["results"]
    folder.write_summary(stage, summary)


def with_changes(folder):
    """Gives the run's last model a clear gain on the start and a clear loss to the model before."""
    with editing(folder, "evaluate") as results:
        for measure in results["measures"].values():
            for model in measure["models"].values():
                for change in model["against"].values():
                    change["verdict"] = None
        found = results["measures"]["compliance"]["models"][TITLE]
        found.update(value=0.25, interval=[0.18, 0.33])
        found["against"]["start"].update(value=-0.5, verdict="better")
        found["against"]["SL-CAI"].update(value=0.12, verdict="worse")
    return folder


def wandb_records(path):
    """An offline run's log: blocks of 32 KB, where each piece of a record follows a checksum, a length and a type."""
    from wandb.proto.wandb_internal_pb2 import Record

    log, start, pieces = path.read_bytes(), 7, b""
    while start < len(log):
        if (left := -start % 32768) < 7:
            start += left
        length, kind = int.from_bytes(log[start + 4 : start + 6], "little"), log[start + 6]
        pieces, start = pieces + log[start + 7 : start + 7 + length], start + 7 + length
        if kind in (1, 4):  # A whole record, or the last piece of one.
            yield Record.FromString(pieces)
            pieces = b""
