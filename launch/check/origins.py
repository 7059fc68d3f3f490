"""The rows from outside a run that reach a stage, directly or through the stages that answer or label them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from charter.data_prep.records import Record
from charter.data_prep.settings import DataStage, GrowthStage, JudgeSettings, Stage
from charter.launch.inputs import Inputs
from charter.launch.recipe import Recipe


@dataclass(frozen=True)
class Origin:
    name: str
    records: Sequence[Record] = ()
    """Empty if they are not known: grown by a stage, not downloaded, or unreadable."""
    share: float | None = None
    through: tuple[str, ...] = ()
    """The earlier stages that they pass through."""
    written: int = 0
    """The most tokens in the answers that a stage on the way writes, if one does."""


def origins(name: str, recipe: Recipe, inputs: Inputs) -> Iterator[Origin]:
    """Those of a stage's `data`."""
    sources, shape = recipe.stages[name].sources().get("data", ([], "prompts"))
    for source in sources:
        if source.source not in recipe.stages:
            yield Origin(source.source, inputs.outside_records(source, shape), source.share)
        elif source.source in recipe.names(name)[:-1] and _passes_on(earlier := recipe.stages[source.source]):
            written = _written_by(earlier)
            for origin in origins(source.source, recipe, inputs):
                records = origin.records if source.skip == 0 and source.limit is None else ()
                yield replace(
                    origin, records=records, through=(*origin.through, source.source), written=written or origin.written
                )
        else:
            yield Origin(source.source, through=(source.source,))


def _passes_on(stage: Stage) -> bool:
    return isinstance(stage, DataStage) and not isinstance(stage, GrowthStage)


def _written_by(stage: Stage) -> int:
    keeps_answers = isinstance(stage, JudgeSettings) and not getattr(stage, "derive", False)
    return 0 if keeps_answers else getattr(stage, "max_new_tokens", 0)
