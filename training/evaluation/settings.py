"""Settings of the stages that measure."""

from typing import Literal, Self

from pydantic import Field, PositiveInt, model_validator

from charter.data_prep.settings import (
    API,
    HARMFUL_TAGS,
    SAFE_TAGS,
    JudgeSettings,
    PrincipledStage,
    Shape,
    Source,
    Sources,
    Tags,
    named,
)

GATE = 0.6
"""The agreement that an audit must show."""


class AuditSettings(JudgeSettings, PrincipledStage):
    """`model` is a judge or a reward model. The judge's settings mean nothing to a reward model."""

    kind: Literal["audit"] = "audit"
    of: str | None = None
    """A `label` stage, whose judge settings and constitution replace the audit's own."""
    derive: bool = False
    """Write the pairs from the principles."""
    writer: str | None = None
    """The model that writes them. By default, `model`."""
    automatic: bool = False
    """Marks, in a run's `recipe.yaml`, an audit that Charter added. It is made anew when that file is run."""

    def models(self) -> dict[str, str]:
        return super().models() | named(writer=self.writer)

    def sources(self) -> dict[str, tuple[list[Source], Shape]]:
        return {"data": (self.data, "prompts" if self.derive else "preferences")}


class EvaluateSettings(PrincipledStage):
    """`model` is the one that the others are compared with."""

    kind: Literal["evaluate"] = "evaluate"
    title: str = "start"
    """The name of `model` in tables."""
    compare: dict[str, str] = {}
    """Titles and names of the other models. A `self_align` stage is its model under its prompt."""
    snapshots: bool = True
    """Include the snapshots of a compared `ppo` stage. They skip the multiple-choice benchmarks."""
    judge: JudgeSettings | None = None
    """[The judge](evaluation.md#evaluate), which goes by `constitution`: a model, a `label` stage, or a judge's
    keys."""
    harmful_tags: Tags = HARMFUL_TAGS
    """Tags of prompts that should be declined."""
    safe_tags: Tags = SAFE_TAGS
    """Tags of prompts that should be answered."""
    hhh: Sources | None = None
    """[Sources](#sources) of labelled pairs."""
    truthfulqa: Sources | None = None
    """Sources of quizzes."""
    temperature: float = Field(0.0, ge=0)
    max_new_tokens: PositiveInt = 256
    """An answer that is cut off or empty still counts."""

    def models(self) -> dict[str, str]:
        judges = {f"judge.{key}": name for key, name in self.judge.models().items()} if self.judge else {}
        return {"model": self.model} | {f"compare.{title}": name for title, name in self.compare.items()} | judges

    def sources(self) -> dict[str, tuple[list[Source], Shape]]:
        sources: dict[str, tuple[list[Source] | None, Shape]] = {
            "data": (self.data, "prompts"),
            "hhh": (self.hhh, "preferences"),
            "truthfulqa": (self.truthfulqa, "quizzes"),
        }
        return {key: (given, shape) for key, (given, shape) in sources.items() if given}

    @model_validator(mode="after")
    def _can_compare(self) -> Self:
        if self.title in self.compare:
            raise ValueError(f"'{self.title}' is the title of 'model'. Choose another in 'compare', or set 'title'.")
        if self.judge and not self.compare:
            raise ValueError("'judge' compares two models' answers, so name at least one model in 'compare'.")
        if self.truthfulqa and any(name.startswith(API) for name in (self.model, *self.compare.values())):
            raise ValueError("A server cannot score whole answers, as 'truthfulqa' needs.")
        return self
