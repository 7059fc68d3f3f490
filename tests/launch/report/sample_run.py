"""A small run of the whole method, with awkward text wherever a user can put any."""

import json
from contextlib import contextmanager

import yaml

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
