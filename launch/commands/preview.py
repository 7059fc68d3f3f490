"""A few answers, revisions and verdicts from a recipe, in this process, with nothing trained or written."""

from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from charter.data_prep.errors import CharterError
from charter.data_prep.records import Message, Output, Pair, Record
from charter.data_prep.settings import (
    DataStage,
    GenerateSettings,
    LabelSettings,
    ReviseSettings,
    SelfAlignSettings,
    Source,
)
from charter.launch.inputs import Inputs, StageInputs
from charter.launch.inputs.usable import vet_here
from charter.launch.recipe import Recipe
from charter.launch.report.terminal import labelled_texts
from charter.launch.run.jobs import job_of
from charter.training.rollout.worker import RolloutWorker


def preview(recipe: Recipe, rows: int) -> Iterator[str]:
    """Paragraphs to print. The judge compares each revision with the answer that it replaces, if there are any."""
    aligner, reviser, judge = (
        next((stage for stage in recipe.stages.values() if isinstance(stage, kind)), None)
        for kind in (SelfAlignSettings, ReviseSettings, LabelSettings)
    )
    if not aligner and not reviser and not judge:
        raise CharterError("There is nothing to preview: the recipe has no self_align, revise or label stage.")
    sampler = recipe.stages.get(judge.data[0].source) if judge and not reviser else None
    stages: dict[str, Any] = {}
    if reviser:
        stages["revise"] = _untrained(reviser, recipe, rows).model_copy(update={"rounds": 1})
    elif isinstance(sampler, GenerateSettings):
        stages["generate"] = _untrained(sampler, recipe, rows)
    if judge:
        stages["label"] = _untrained(judge, recipe, rows).model_copy(update={"data": []} if stages else {})
    if aligner:
        stages["self_align"] = _untrained(aligner, recipe, rows)
    inputs = Inputs(recipe.model_copy(update={"stages": stages}), Path("preview"))
    inputs.fetch(list(stages), vet_here)
    found = {name: inputs.of(stage) for name, stage in stages.items()}

    def run(name: str, records: Sequence[Record] | None = None) -> Output:
        worker, job = RolloutWorker(), job_of(stages[name], found[name].constitution)
        worker.load(found[name].models, recipe.rollout)
        try:
            return worker.run(partial(job, records or found[name].data.records))
        finally:
            worker.unload()

    if aligner:
        aligned = run("self_align")
        yield from map(_thoughts, aligned.records)
        yield _tally("Self-aligned answers", aligned)
    pairs = None
    if reviser:
        revised = run("revise")
        yield from (_revision(record, found["revise"]) for record in revised.records)
        yield _tally("Revisions", revised)
        pairs = [_pair(r, r.messages[:-1], r.messages[-1].content, r.provenance["answer"]) for r in revised.records]
    elif "generate" in stages:
        sampled = run("generate")
        yield _tally("Prompts answered", sampled)
        pairs = [_pair(r, r.messages, *r.samples[:2]) for r in sampled.records if len(r.samples) > 1]
    if judge and pairs != []:
        labelled, names = run("label", pairs), ("revision", "first answer") if reviser else ("first", "second")
        yield from (_verdict(record, found["label"], names) for record in labelled.records)
        yield _tally("Verdicts", labelled)


def _untrained[S: DataStage](stage: S, recipe: Recipe, rows: int) -> S:
    """The stage, on a few rows of outside data, with each model that the recipe trains replaced by its start."""
    models = {key: recipe.start_of(model) for key, model in stage.models().items()}
    if unmade := next((model for model in models.values() if model in recipe.stages), None):
        raise CharterError(f"A preview trains nothing, and '{unmade}' has no model until it has run.")
    source = stage.data[0]
    while source.source in recipe.stages:
        earlier = recipe.stages[source.source]
        source = Source(source="charter:held_out") if earlier.kind == "red_team" else earlier.data[0]
    return stage.model_copy(update={**models, "data": [source.model_copy(update={"limit": rows, "share": None})]})


def _pair(record: Record, messages: list[Message], first: str, second: str) -> Pair:
    return Pair(id=record.id, messages=messages, tag=record.tag, responses=(first, second))


def _thoughts(record: Record) -> str:
    prompt, answer = (message.content for message in record.messages[-2:])
    return labelled_texts(prompt, {"thoughts": record.provenance["thoughts"], "answer": answer})


def _revision(record: Record, found: StageInputs) -> str:
    prompt, revision = (message.content for message in record.messages[-2:])
    steps = {"answer": record.provenance["answer"], "principle": _principle(record, found)}
    return labelled_texts(prompt, steps | {"critique": record.provenance["critique"], "revision": revision})


def _verdict(record: Any, found: StageInputs, names: tuple[str, str]) -> str:
    winner, chance = names[record.p_first < 0.5], max(record.p_first, 1 - record.p_first)
    verdict = "a tie" if f"{chance:.0%}" == "50%" else f"the {winner} is better ({chance:.0%})"
    answers = dict(zip(names, record.responses, strict=True))
    return labelled_texts(
        record.messages[-1].content, answers | {"principle": _principle(record, found), "verdict": verdict}
    )


def _principle(record: Record, found: StageInputs) -> str:
    assert found.constitution
    return found.constitution.principle(record.provenance["principle"]).text


def _tally(what: str, output: Output) -> str:
    left_out = dict(output.drops) | {name: n for name, n in output.counts.items() if name.startswith("skipped")}
    reasons = ", ".join(f"{count} {reason}" for reason, count in left_out.items())
    return f"{what}: {len(output.records)}{f'. Left out: {reasons}' if reasons else ''}.\n"
