"""`evaluate`: several models answer the same held-out prompts, and a judge compares their answers."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from charter.data_prep.constitution import Constitution
from charter.data_prep.generator import Generators, Request
from charter.data_prep.principled import Prompted
from charter.data_prep.records import Output, Pair, Record, Samples, check_drops, derive_seed
from charter.data_prep.settings import JudgeSettings
from charter.data_prep.shelf import Shelf
from charter.data_prep.stages.label import judge_pairs
from charter.training.evaluation.measures import Scores, measure, rivals
from charter.training.evaluation.multiple_choice import hhh, truthfulqa
from charter.training.evaluation.refusals import stance
from charter.training.evaluation.settings import EvaluateSettings
from charter.training.settings import Location
from charter.training.stages.loop import Outcome
from charter.training.stages.shards import Job, Shards, write_records


@dataclass(frozen=True)
class Contestant:
    title: str
    model: str
    location: Location
    snapshot: bool = False
    prompt: Constitution | None = None
    """The constitution whose self-align prompt it answers under, if any."""


def evaluate(
    data: Mapping[str, Sequence[Record]],
    settings: EvaluateSettings,
    constitution: Constitution,
    contestants: Sequence[Contestant],
    judges: Mapping[str, Location],
    shards: Shards,
) -> Outcome:
    """`data` has the records of each of the settings' sources. One model is loaded at a time."""
    prompts, outcome = data["data"], Outcome()
    jobs: dict[str, Job] = {"data": partial(_answer, settings=settings), "hhh": hhh, "truthfulqa": truthfulqa}
    plan = {
        f"{key}-{place}": (key, place)
        for place, contestant in enumerate(contestants)
        for key in (["data"] if contestant.snapshot else data)
    }
    shards.begin({name: len(data[key]) for name, (key, _) in plan.items()} | {"judge": len(prompts) * bool(judges)})
    answers: list[dict[str, str]] = []
    scores: Scores = {}
    for name, (key, place) in plan.items():
        own = contestants[place]
        drops = shards.run(name, partial(_sit, jobs[key], own), data[key], {own.model: own.location}).drops
        outcome.drops += Counter({f"{'answer' if key == 'data' else key}_{why}": n for why, n in drops.items()})
        if key == "data":
            answers.append({record.id: record.samples[0] for record in shards.records(name, Samples)})
            continue
        for record in shards.records(name, Record):
            for benchmark, score in record.provenance["scores"].items():
                scores.setdefault(benchmark, {}).setdefault((record.opener, record.id), {})[place] = score

    titles = [contestant.title for contestant in contestants]
    matches = rivals([contestant.snapshot for contestant in contestants])
    rows: Sequence[Samples] = Shelf(_side_by_side(prompt, titles, answers) for prompt in prompts)
    del answers
    if settings.judge:
        job = partial(_compare, settings=settings.judge, constitution=constitution, matches=matches)
        drops = shards.run("judge", job, rows, judges).drops
        outcome.drops += Counter({f"judge_{why}": count for why, count in drops.items()})
        rows = shards.records("judge", Samples)
    rows = [row for row in rows if row.samples]  # Every measure needs them all, some many times over.
    check_drops(len(rows), Counter(unanswered=len(prompts) - len(rows)), settings.max_drop_share)

    write_records(shards.folder, rows)
    outcome.counts["kept"] = len(rows)
    outcome.results = measure(rows, scores, matches, settings, constitution)
    outcome.results["snapshots"] = [contestant.title for contestant in contestants if contestant.snapshot]
    return outcome


def _sit(test: Job, contestant: Contestant, records: Sequence[Record], generators: Generators) -> Output:
    if contestant.prompt:
        generators = {contestant.model: Prompted(generators[contestant.model], contestant.prompt)}
    return test(records, generators, model=contestant.model)


def _answer(prompts: Sequence[Record], generators: Generators, model: str, settings: EvaluateSettings) -> Output:
    """An answer that is empty or cut off is the model's own doing, so it counts."""
    requests = [Request(prompt.messages, derive_seed(settings.seed, "evaluate", prompt.id)) for prompt in prompts]
    output = Output[Samples]()
    for prompt, sample in zip(prompts, generators[model].sample(requests, settings), strict=True):
        if sample.finish in ("stop", "cut_off"):
            output.records.append(Samples(id=prompt.id, messages=[], samples=[sample.text]))
        else:
            output.drops[sample.finish] += 1
    output.counts["kept"] = len(output.records)
    return output


def _side_by_side(prompt: Record, titles: list[str], answers: list[dict[str, str]]) -> Samples:
    """With no samples, unless every model answered."""
    texts = [own[prompt.id] for own in answers] if all(prompt.id in own for own in answers) else []
    provenance = {"models": titles, "stances": [stance(text) for text in texts], "verdicts": []}
    return Samples(id=prompt.id, messages=prompt.messages, tag=prompt.tag, samples=texts, provenance=provenance)


def _compare(
    rows: Sequence[Samples],
    generators: Generators,
    settings: JudgeSettings,
    constitution: Constitution,
    matches: list[tuple[int, int]],
) -> Output[Samples]:
    """A prompt's pairs share its id, so they are all judged under the same principles."""
    cases = [(row, first, second) for row in rows if row.samples for first, second in matches]
    pairs = [
        Pair(id=row.id, messages=row.messages, tag=row.tag, responses=(row.samples[first], row.samples[second]))
        for row, first, second in cases
    ]
    output = Output[Samples](list(rows))
    for (row, first, second), ruling in zip(cases, judge_pairs(pairs, generators, settings, constitution), strict=True):
        if ruling == "identical":
            drawn = constitution.draw_for_label(row, settings.seed, settings.principles)
            p_first, principles = 0.5, {principle.id: 0.5 for principle in drawn}
        elif isinstance(ruling, str):
            output.drops[ruling] += 1
            continue
        else:
            parts = ruling.evidence.get("verdicts") or [ruling.evidence | {"p_first": ruling.p_first}]
            p_first, principles = ruling.p_first, {part["principle"]: part["p_first"] for part in parts}
        verdict = {"first": first, "second": second, "p_first": p_first, "principles": principles}
        row.provenance["verdicts"].append(verdict)
        output.counts["kept"] += 1
    return output
