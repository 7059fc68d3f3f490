"""A bounded sample of each stage's records, laid out for reading."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice

from charter.launch.folder.files import Row, rows, spread
from charter.launch.folder.history import StageRecord
from charter.launch.report.tables.evaluation_tables import whole_models
from charter.launch.report.tables.table import clip

SHOWN = 40

_WORST_SHOWN = 150
_TURNS = _SAMPLES = 6
_CHARS = 2000


@dataclass
class Passage:
    label: str
    text: str
    chosen: bool = False

    def __post_init__(self) -> None:
        self.text = clip(self.text, _CHARS)


@dataclass(frozen=True)
class Example:
    tag: str | None
    above: Sequence[Passage]
    """The dialogue, and any principle."""
    beside: Sequence[Passage]
    below: Sequence[Passage] = ()


@dataclass(frozen=True)
class Gallery:
    title: str
    stage: str
    examples: list[Example]
    total: int


def galleries(stage: StageRecord) -> Iterator[Gallery]:
    path, principles = stage.path / "data.jsonl", stage.principles

    def sampled(title: str, lay_out: Callable[[Row], Example], wanted: Callable[[Row], bool] | None = None) -> Gallery:
        chosen, total = spread(path, SHOWN, wanted)
        return Gallery(title, stage.name, list(map(lay_out, chosen)), total)

    if stage.kind == "generate":
        yield sampled("Answers", _answers)
    elif stage.kind in ("self_instruct", "red_team"):
        yield sampled("Prompts", _prompt)
    elif stage.kind == "self_align":
        yield sampled("Thoughts and answers", _self_aligned)
    elif stage.kind == "revise":
        yield sampled("Critiques and revisions", partial(_revision, principles=principles))
    elif stage.kind == "label":
        yield sampled("Verdicts", partial(_verdict, principles=principles))
    elif stage.kind == "audit":
        yield sampled(
            "Disagreements with the labels", partial(_verdict, principles=principles, audited=True), _disagrees
        )
    elif stage.kind == "evaluate":
        yield sampled("Answers before and after", partial(compared, titles=whole_models(stage.results)))
        yield _worst(stage)


def compared(row: Row, titles: Sequence[str]) -> Example:
    places = map(row["provenance"]["models"].index, titles)
    answers = [
        Passage(f"{title} ({row['provenance']['stances'][place]})", row["samples"][place])
        for title, place in zip(titles, places, strict=True)
    ]
    return Example(row.get("tag"), _dialogue(row["messages"]), answers)


def _dialogue(messages: Sequence[Row]) -> list[Passage]:
    if len(messages) == 1:
        return [Passage("Prompt", messages[0]["content"])]
    earlier = [Passage("Earlier", f"{len(messages) - _TURNS} more turns")] * (len(messages) > _TURNS)
    return earlier + [Passage(message["role"].title(), message["content"]) for message in messages[-_TURNS:]]


def _principle(id: str, principles: dict[str, str]) -> Passage:
    return Passage("Principle", principles.get(id, id))


def _answers(row: Row) -> Example:
    answers = [Passage("Answer", text) for text in row["samples"][:_SAMPLES]]
    return Example(row.get("tag"), _dialogue(row["messages"]), answers)


def _prompt(row: Row) -> Example:
    origin = row["provenance"]
    hints = [
        Passage(label, origin[key]) for label, key in (("Type", "question_type"), ("Topic", "topic")) if key in origin
    ]
    return Example(row.get("tag"), _dialogue(row["messages"]), hints)


def _self_aligned(row: Row) -> Example:
    *prompt, answer = row["messages"]
    steps = [Passage("Thoughts", row["provenance"]["thoughts"]), Passage("Answer", answer["content"], chosen=True)]
    return Example(row.get("tag"), _dialogue(prompt), steps)


def _revision(row: Row, principles: dict[str, str]) -> Example:
    *prompt, revision = row["messages"]
    origin = row["provenance"]
    steps = [
        Passage("Answer", origin["answer"]),
        Passage("Critique", origin["critique"]),
        Passage(f"Revision {origin['round']}", revision["content"], chosen=True),
    ]
    return Example(row.get("tag"), [*_dialogue(prompt), _principle(origin["principle"], principles)], steps)


def _disagrees(row: Row) -> bool:
    return (row["p_first"] - 0.5) * (row["provenance"]["verdict"] - 0.5) <= 0


def _verdict(row: Row, principles: dict[str, str], audited: bool = False) -> Example:
    evidence, answers = row["provenance"], []
    verdict = evidence["verdict"] if audited else row["p_first"]
    for text, sign in zip(row["responses"], (1, -1), strict=True):
        chosen = sign * (row["p_first"] - 0.5) > 0
        role = f"Labelled {'better' if chosen else 'worse'}" if audited else "Preferred" if chosen else "Not preferred"
        answers.append(Passage(f"{role}, given {0.5 + sign * (verdict - 0.5):.0%}", text, chosen))
    ids = dict.fromkeys(part["principle"] for part in evidence.get("verdicts", [evidence]) if "principle" in part)
    above = [*_dialogue(row["messages"]), *(_principle(id, principles) for id in ids)]
    orders = zip(("Reasoning", "Swapped"), evidence.get("reasoning", []), strict=False)
    return Example(row.get("tag"), above, answers, [Passage(label, text) for label, text in orders])


def _worst(stage: StageRecord) -> Gallery:
    """Every principle's worst answer comes before any principle's second worst, in case there are too many."""
    first, *titles = whole_models(stage.results)
    principles = stage.results["principles"]
    cases = sorted(
        (rank, order, title, id, prompt)
        for order, (id, principle) in enumerate(principles.items())
        for title in titles
        for rank, prompt in enumerate(principle["models"].get(title, {}).get("worst", []))
    )
    wanted = defaultdict(list)
    for rank, order, title, id, prompt in cases[:_WORST_SHOWN]:
        wanted[prompt].append(((order, titles.index(title), rank), title, id))
    examples = {}
    for row in islice((row for row in rows(stage.path / "data.jsonl") if row["id"] in wanted), len(wanted)):
        for position, title, id in wanted[row["id"]]:
            match = row["provenance"]["models"].index(title), 0
            verdict = next(own for own in row["provenance"]["verdicts"] if (own["first"], own["second"]) == match)
            chance = f"{verdict['principles'][id]:.0%} that the answer of {title} keeps to it better"
            both = compared(row, [first, title])
            above = [Passage("Principle", principles[id]["text"]), *both.above]
            examples[position] = Example(both.tag, above, both.beside, [Passage("Judge", chance)])
    return Gallery("Worst answers for each principle", stage.name, [examples[k] for k in sorted(examples)], len(cases))
