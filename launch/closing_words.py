"""What `charter run` prints at its end: answers side by side, and where the results are."""

import json
import shlex
from collections import defaultdict
from collections.abc import Iterator

from charter.launch.run_folder import RunFolder


def closing_words(folder: RunFolder, until: str | None) -> Iterator[str]:
    """Stages after `until` are left out: what the folder has of them may come from other settings."""
    recipe = folder.recipe() or {}
    stages = folder.stages(until)
    answers: dict[tuple[str, str], list[str]] = defaultdict(list)
    for title, stage in recipe["show"].items():
        if stage in stages:
            for record in map(json.loads, (folder.path / stage / "data.jsonl").read_bytes().splitlines()):
                key = record["id"], record["messages"][-1]["content"]
                answers[key].append(f"  [{title}] {' '.join(record['samples'][0].split())}")
    for (_, prompt), lines in answers.items():
        yield "\n".join([prompt, *lines, ""])

    yield f"The run is in {folder.path}"
    if policy := folder.policy(until):
        yield f"The model is in {policy}"
        yield f"Talk to it: charter chat {shlex.quote(str(policy))}"
    else:
        model = folder.path / list(stages)[-1] / "model"
        yield f"The model is in {model}" if model.exists() else f"The records are in {model.with_name('data.jsonl')}"
