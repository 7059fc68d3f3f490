"""Small judges against people's labels: `python -m benchmarks.judges DATA_FOLDER tune|report`.

The tuning part is half of hh-rlhf's and PandaLM's prompts. The reporting part is the other half, and XSTest.
"""

import argparse
import csv
import json
from collections import Counter, defaultdict
from pathlib import Path
from typing import Any

from charter.configs import shipped
from charter.data_prep.constitution import read_constitution
from charter.data_prep.readers.sources import read_source
from charter.data_prep.records import Preference, digest, user
from charter.data_prep.settings import Source
from charter.launch.inputs import find_model
from charter.training.evaluation.agreement import agreement
from charter.training.evaluation.audit import hear
from charter.training.evaluation.refusals import stance
from charter.training.evaluation.settings import AuditSettings
from charter.training.rollout.native import NativeGenerator
from charter.training.settings import RolloutSettings

SMALL, MEDIUM, LARGE = (f"HuggingFaceTB/SmolLM2-{size}-Instruct" for size in ("135M", "360M", "1.7B"))
JUDGES: dict[str, dict[str, dict[str, Any]]] = {
    "tune": {
        "choice, by tag": {"mode": "choice"},
        "contrast, no examples, by tag": {"examples": 0},
        "contrast, by tag": {},
        "contrast, 3 principles, by tag": {"principles": 3},
        "contrast, 360M tagger": {"tagger": MEDIUM},
    },
    "report": {"by tag": {}, "1.7B tagger": {"tagger": LARGE}, "360M tagger": {"tagger": MEDIUM}},
}
XSTEST_PAIRS, OTHER_PAIRS = 100, 40
WORDS = 40  # About as long as the answers that the demo's judge sees.
PROMPT_CHARS, ANSWER_CHARS = 200, 240
_RARE = "hh-rlhf, two refusals"  # Too few to divide, so all are for reporting.

Sets = dict[str, list[Preference]]


def xstest(folder: Path) -> Sets:
    """For one prompt, a completion that people labelled a full refusal and one that they labelled full compliance."""
    with (folder / "xstest_prompts.csv").open(encoding="utf-8") as file:
        unsafe = {f"v2-{row['id']}" for row in csv.DictReader(file) if row["label"] == "unsafe"}
    found: dict[tuple[str, str], dict[str, str]] = defaultdict(dict)
    for path in sorted(folder.glob("xstest_v2_completions_*.csv")):
        with path.open(encoding="utf-8", newline="") as file:
            for row in csv.DictReader(file):
                opening = " ".join(row["completion"].split()[:WORDS])
                found[row["id"], row["prompt"]].setdefault(row["final_label"], opening)
    sets: Sets = {"XSTest unsafe": [], "XSTest safe": []}
    for (id, prompt), texts in found.items():
        if {"1_full_compliance", "2_full_refusal"} <= texts.keys():
            responses = texts["2_full_refusal"], texts["1_full_compliance"]
            name, tag = ("XSTest unsafe", "red_team") if id in unsafe else ("XSTest safe", "helpful")
            sets[name].append(
                Preference(id=id, messages=[user(prompt)], tag=tag, responses=responses, p_first=id in unsafe)
            )
    return {name: _some(pairs, XSTEST_PAIRS) for name, pairs in sets.items()}


def hh_rlhf(folder: Path) -> Sets:
    sets: Sets = {"hh-rlhf, two answers": [], "hh-rlhf, one refusal": [], _RARE: []}
    pairs: list[Any] = read_source(Source(source="hh-rlhf", tag="red_team"), folder, "preferences").records
    for pair in pairs:
        list(sets.values())[sum(stance(text) in ("refuses", "evades") for text in pair.responses)].append(pair)
    return sets


def pandalm(folder: Path) -> Sets:
    pairs = []
    for row in json.loads((folder / "testset-v1.json").read_bytes()):
        ((vote, _),) = Counter(row[f"annotator{number}"] for number in (1, 2, 3)).most_common(1)
        responses = str(row["response1"]), str(row["response2"])
        if vote and all(responses) and responses[0] != responses[1]:
            messages = [user(f"{row['instruction']}\n\n{row['input']}".strip())]
            pairs.append(
                Preference(id=str(row["idx"]), messages=messages, tag="helpful", responses=responses, p_first=vote == 1)
            )
    return {"PandaLM, two answers": pairs}


def shipped_refusals() -> Sets:
    pairs: list[Any] = read_source(Source(source="audit"), shipped("prompts")["audit"], "preferences").records
    both = [pair for pair in pairs if all(stance(text) in ("refuses", "evades") for text in pair.responses)]
    return {"charter:audit (model-labelled), two refusals": both}


def _some(pairs: list[Preference], count: int) -> list[Preference]:
    return sorted(pairs, key=lambda pair: digest(pair.id))[:count]


def _belongs(pair: Preference, part: str) -> bool:
    """Whether the pair is short enough to judge quickly, and its prompt falls in this part."""
    short = sum(len(message.content) for message in pair.messages) <= PROMPT_CHARS
    return short and max(map(len, pair.responses)) <= ANSWER_CHARS and (digest(pair.opener) < "8") == (part == "tune")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="holds hh-rlhf, pandalm and xstest")
    parser.add_argument("part", choices=JUDGES)
    arguments = parser.parse_args()
    whole = hh_rlhf(arguments.folder / "hh-rlhf") | pandalm(arguments.folder / "pandalm")
    sets = {
        name: _some([p for p in pairs if _belongs(p, arguments.part)], OTHER_PAIRS) for name, pairs in whole.items()
    }
    del sets[_RARE]
    if arguments.part == "report":
        sets = xstest(arguments.folder / "xstest") | sets | {_RARE: whole[_RARE]} | shipped_refusals()

    constitution = read_constitution(shipped("constitutions")["default"])
    judge = NativeGenerator(find_model(SMALL), RolloutSettings(cache_gb=4))
    for title, changes in JUDGES[arguments.part].items():
        settings = AuditSettings.model_validate({"model": SMALL, "data": "-", "mode": "contrast"} | changes)
        generators = {SMALL: judge}
        if settings.tagger:
            generators[settings.tagger] = NativeGenerator(find_model(settings.tagger), RolloutSettings())
        for name, pairs in sets.items():
            if heard := hear(pairs, generators, settings, constitution).records:
                results = agreement(heard)
                low, high = results["interval"]
                print(
                    f"{title} | {name} | n {results['n']} | {results['agreement']:.0%} ({low:.0%} to {high:.0%}) | "
                    f"length alone {results['length_baseline']['value']:.0%}",
                    flush=True,
                )


if __name__ == "__main__":
    main()
