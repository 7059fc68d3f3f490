"""What `charter run` prints at its end: answers side by side, and where the results are."""

import json
import shlex
from collections import defaultdict
from collections.abc import Iterator

from charter.launch.run_folder import RunFolder


def closing_words(folder: RunFolder) -> Iterator[str]:
    recipe = folder.recipe() or {}
    answers: dict[tuple[str, str], list[str]] = defaultdict(list)
    for title, stage in recipe["show"].items():
        if folder.is_done(stage):
            for record in map(json.loads, (folder.path / stage / "data.jsonl").read_bytes().splitlines()):
                key = record["id"], record["messages"][-1]["content"]
                answers[key].append(f"  [{title}] {' '.join(record['samples'][0].split())}")
    for (_, prompt), lines in answers.items():
        yield "\n".join([prompt, *lines, ""])

    yield f"The run is in {folder.path}"
    if policy := folder.policy():
        yield f"The model is in {policy}"
        yield f"Talk to it: charter chat {shlex.quote(str(policy))}"
    elif finished := [name for name in recipe["stages"] if folder.is_done(name)]:
        model = folder.path / finished[-1] / "model"
        yield f"The model is in {model}" if model.exists() else f"The records are in {model.with_name('data.jsonl')}"
