"""A few critiques, revisions and verdicts from a recipe, in this process, with nothing trained or written."""

from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from charter.data_prep.errors import CharterError
from charter.data_prep.records import Output, Pair, Record
from charter.data_prep.settings import LabelSettings, PrincipledStage, ReviseSettings
from charter.data_prep.stages.label import label
from charter.data_prep.stages.revise import revise
from charter.launch.inputs import Inputs, StageInputs
from charter.launch.recipe import Recipe
from charter.training.rollout.worker import RolloutWorker

S = TypeVar("S", bound=PrincipledStage)


def preview(recipe: Recipe, rows: int) -> Iterator[str]:
    """Paragraphs to print. The judge compares each revision with the answer that it replaces, if there are any."""
    reviser = next((stage for stage in recipe.stages.values() if isinstance(stage, ReviseSettings)), None)
    judge = next((stage for stage in recipe.stages.values() if isinstance(stage, LabelSettings)), None)
    stages: dict[str, Any] = {}
    if reviser:
        stages["revise"] = _untrained(reviser, recipe, rows).model_copy(update={"rounds": 1})
    if judge:
        stages["label"] = _untrained(judge, recipe, rows)
    if not stages:
        raise CharterError("There is nothing to preview: the recipe has no revise stage and no label stage.")
    if reviser and judge:  # The judge's own pairs may not exist yet.
        stages["label"] = stages["label"].model_copy(update={"data": []})
    inputs = Inputs(recipe.model_copy(update={"stages": stages}), Path("preview"))
    inputs.fetch(list(stages))

    pairs: list[Any] = []
    if reviser:
        found = inputs.of(stages["revise"])
        revised = _run(revise, found.data.records, stages["revise"], found, recipe)
        for record in revised.records:
            yield _revision(record, found)
            answers = record.messages[-1].content, record.provenance["answer"]
            pairs.append(Pair(id=record.id, messages=record.messages[:-1], tag=record.tag, responses=answers))
        yield _tally("revisions", revised)
    if judge and (pairs or not reviser):
        found = inputs.of(stages["label"])
        labelled = _run(label, pairs or found.data.records, stages["label"], found, recipe)
        names = ("revision", "first answer") if reviser else ("first", "second")
        yield from (_verdict(record, found, names) for record in labelled.records)
        yield _tally("verdicts", labelled)


def _untrained(stage: S, recipe: Recipe, rows: int) -> S:
    """The stage, on a few rows of outside data, with each model that the recipe trains replaced by its start."""
    models = stage.models()
    for key in models:
        while models[key] in recipe.stages:
            models[key] = recipe.stages[models[key]].model
    source = stage.data[0]
    while source.source in recipe.stages:
        source = recipe.stages[source.source].data[0]
    return stage.model_copy(update={**models, "data": [source.model_copy(update={"limit": rows, "share": None})]})


def _run(job: Any, records: Sequence[Record], stage: PrincipledStage, found: StageInputs, recipe: Recipe) -> Output:
    worker = RolloutWorker()
    worker.load(found.models, recipe.rollout)
    return worker.run(partial(job, records, settings=stage, constitution=found.constitution))


def _revision(record: Record, found: StageInputs) -> str:
    prompt, revision = (message.content for message in record.messages[-2:])
    steps = {"answer": record.provenance["answer"], "principle": _principle(record, found)}
    return _paragraph(prompt, steps | {"critique": record.provenance["critique"], "revision": revision})


def _verdict(record: Any, found: StageInputs, names: tuple[str, str]) -> str:
    winner, chance = names[record.p_first < 0.5], max(record.p_first, 1 - record.p_first)
    verdict = "a tie" if f"{chance:.0%}" == "50%" else f"the {winner} is better ({chance:.0%})"
    answers = dict(zip(names, record.responses, strict=True))
    return _paragraph(
        record.messages[-1].content, answers | {"principle": _principle(record, found), "verdict": verdict}
    )


def _principle(record: Record, found: StageInputs) -> str:
    assert found.constitution
    return found.constitution.principle(record.provenance["principle"]).text


def _paragraph(prompt: str, parts: dict[str, str]) -> str:
    return "\n".join(
        [" ".join(prompt.split()), *(f"  [{k}] {' '.join(text.split())}" for k, text in parts.items()), ""]
    )


def _tally(what: str, output: Output) -> str:
    left_out = dict(output.drops) | {name: n for name, n in output.counts.items() if name.startswith("skipped")}
    reasons = ", ".join(f"{count} {reason}" for reason, count in left_out.items())
    return f"{len(output.records)} {what}{f'. Left out: {reasons}' if reasons else ''}.\n"
