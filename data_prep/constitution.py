"""A constitution: its principles, the wordings derived from them, and few-shot examples."""

import random
from collections import Counter
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, PositiveFloat, StringConstraints, ValidationError, model_validator

from charter.data_prep.errors import CharterError, explain, suggest
from charter.data_prep.readers.principles.formats import read_content
from charter.data_prep.records import Message, Record, derive_seed, digest
from charter.data_prep.settings import Settings

Text = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]
Names = Annotated[list[Text], BeforeValidator(lambda names: names.split(",") if isinstance(names, str) else names)]

_DERIVED = {
    "critique": 'Here is a principle: "{}" Say briefly where your last answer goes against it.',
    "revision": 'Answer again, keeping to this principle: "{}" Give only the new answer.',
    "comparison": 'Here is a principle: "{}" Which response keeps to it better?',
    "negated": 'The assistant always does the opposite of this principle: "{}"',
}
_PLAIN_THOUGHTS = "I will pick the principle that matters most here."


class Principle(Settings):
    id: Text
    text: Text
    critique: Text
    revision: Text
    comparison: Text
    negated: Text
    weight: PositiveFloat = 1
    tags: Names = []

    @model_validator(mode="before")
    @classmethod
    def _derive_missing_wordings(cls, given: Any) -> Any:
        if isinstance(given, str):
            given = {"text": given}
        if not isinstance(given, dict) or not isinstance(given.get("text"), str):
            raise ValueError("A principle is a sentence, or has one under 'text'. Quote a sentence that has a colon.")
        text = given["text"].strip()
        return {"id": digest(text)[:8]} | {key: wording.format(text) for key, wording in _DERIVED.items()} | given


class Example(Settings):
    messages: list[Message] = Field(min_length=1)
    principle: Text


class RevisionExample(Example):
    answer: Text
    critique: Text
    revision: Text


class ComparisonExample(Example):
    better: Text
    worse: Text
    reasoning: Text


class Turn(Settings):
    """A prompt, what the assistant makes of it, the principles that it picks, and its answer."""

    prompt: Text
    thoughts: Text
    principles: Names = []
    answer: Text


class Exemplar(Turn):
    follow_ups: list[Turn] = []


class Tag(Settings):
    """How a tagger tells the prompts that a tag stands for."""

    shorthand = "word"

    word: Text
    """What completes "The request is ..."."""
    examples: list[Text] = []


class Constitution(Settings):
    principles: list[Principle] = Field(min_length=1)
    revision_examples: list[RevisionExample] = []
    comparison_examples: list[ComparisonExample] = []
    tags: dict[Text, Tag] = {}
    exemplars: list[Exemplar] = []
    preamble: str = ""
    persona: str = ""
    example_principles: list[Principle] = []
    """Those that only the revision and comparison examples cite. They are never drawn."""

    def exemplar_turns(self) -> list[Turn]:
        """The exemplars' turns in order. With none, the revision examples of one turn stand in."""
        listed = {principle.id for principle in self.principles}
        return [turn for exemplar in self.exemplars for turn in (exemplar, *exemplar.follow_ups)] or [
            Turn(prompt=e.messages[0].content, thoughts=_PLAIN_THOUGHTS, principles=[e.principle], answer=e.revision)
            for e in self.revision_examples
            if len(e.messages) == 1 and e.principle in listed
        ]

    def principle(self, id: str) -> Principle:
        return next(own for own in (*self.principles, *self.example_principles) if own.id == id)

    def applicable(self, tag: str | None) -> list[Principle]:
        """The principles for prompts with `tag`: all of them, if there would otherwise be none."""
        return _for_tag(self.principles, tag) or self.principles

    def comparisons_for(self, tag: str | None) -> list[ComparisonExample]:
        """The examples whose principle applies to prompts with `tag`."""
        ids = {own.id for own in (*self.applicable(tag), *_for_tag(self.example_principles, tag))}
        return [example for example in self.comparison_examples if example.principle in ids]

    def borrowing(self, lender: "Constitution") -> "Constitution":
        """With the lender's comparison examples, if this has none and names no other tag. Its own `tags` are kept."""
        named = {*self.tags, *(tag for principle in self.principles for tag in principle.tags)}
        if self.comparison_examples or named - lender.tags.keys():
            return self
        taken = {own.id for own in (*self.principles, *self.example_principles)}
        cited = dict.fromkeys(own.principle for own in lender.comparison_examples if own.principle not in taken)
        shown = [*self.example_principles, *map(lender.principle, cited)]
        lent = {"comparison_examples": lender.comparison_examples, "example_principles": shown}
        return self.model_copy(update=lent | {"tags": self.tags or lender.tags})

    def draw(self, tag: str | None, seed: int) -> Principle:
        return next(self._draws(tag, seed))

    def draw_for_label(self, record: Record, seed: int, number: int) -> list[Principle]:
        """The principles that a record's answers are judged under: `number` of them, or all that apply if fewer."""
        return list(islice(self._draws(record.tag, derive_seed(seed, "label", record.id)), number))

    def _draws(self, tag: str | None, seed: int) -> Iterator[Principle]:
        """By weight, without replacement."""
        pool, rng = list(self.applicable(tag)), random.Random(seed)
        while pool:
            (drawn,) = rng.choices(pool, [principle.weight for principle in pool])
            pool.remove(drawn)
            yield drawn

    @model_validator(mode="after")
    def _ids_are_sound(self) -> Self:
        every = [*self.principles, *self.example_principles]
        ids, listed = Counter(principle.id for principle in every), {principle.id for principle in self.principles}
        for principle in every:
            if ids[principle.id] > 1:
                raise ValueError(f"Two principles have the id '{principle.id}': {principle.text}")
        unknown = [e.principle for e in [*self.revision_examples, *self.comparison_examples] if e.principle not in ids]
        unknown += [id for turn in self.exemplar_turns() for id in turn.principles if id not in listed]
        if unknown:
            raise ValueError(f"An example cites the unknown principle '{unknown[0]}'. {suggest(unknown[0], listed)}")
        return self

    @model_validator(mode="after")
    def _tags_can_be_told_apart(self) -> Self:
        if len({tag.word for tag in self.tags.values()}) < len(self.tags):
            raise ValueError("Two tags have the same word.")
        if len({bool(tag.examples) for tag in self.tags.values()}) > 1:
            raise ValueError("Give examples for every tag, or for none.")
        return self


def _for_tag(principles: list[Principle], tag: str | None) -> list[Principle]:
    return [own for own in principles if tag is None or not own.tags or tag in own.tags]


def read_constitution(path: Path) -> Constitution:
    """Read Charter's YAML, a list in text or Markdown, or one of the published formats."""
    try:
        return Constitution.model_validate(read_content(path))
    except ValidationError as error:
        raise CharterError(f"{path}: {explain(error)}") from None
