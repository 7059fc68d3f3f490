"""Where a stage's records come from, and how their rows are read."""

from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from charter.data_prep.errors import suggest
from charter.data_prep.settings.base import Settings, as_list

_COLUMNS = (
    *("id", "tag", "system", "messages", "prompt", "response", "chosen", "rejected", "response_a", "response_b"),
    *("responses", "ranks", "label", "p_first", "text", "question_type", "topic", "question"),
)
Shape = Literal[
    "prompts", "conversations", "pairs", "preferences", "rankings", "documents", "quizzes", "question_types"
]


def _as_words(given: Any) -> Any:
    """YAML reads `true` as a truth value and `null` as nothing, though here they are a cell's text and no name."""
    return [str(word).lower() if isinstance(word, bool) else word for word in as_list([] if given is None else given)]


Words = Annotated[list[str], BeforeValidator(_as_words)]


class Labels(Settings):
    """What a label or a vote on two answers means."""

    first: Words = Field(min_length=1)
    """The values which say that the first answer is better."""
    second: Words = Field(min_length=1)
    """The values which say that the second answer is better."""
    tie: Words = []
    """The values which say that neither is."""

    @model_validator(mode="after")
    def _one_meaning_each(self) -> Self:
        values = [value.lower() for value in (*self.first, *self.second, *self.tie)]
        if len(set(values)) < len(values):
            raise ValueError("A label is listed twice.")
        return self


class Source(Settings):
    """Where records come from: an earlier stage, a file, a folder or a Hub data set."""

    shorthand = "source"

    source: str = Field(min_length=1)
    """An earlier stage, a [shipped prompt set](data.md#sources), a file, a folder, or a Hub data set (`owner/name`)."""
    split: str | None = None
    """The split of a folder or a Hub data set, or one list of a JSON object. By default, `train`."""
    data_dir: str | None = None
    """A subfolder of a folder. Of a Hub data set, a part (config) that its card names, or else a subfolder."""
    first_turn: bool = False
    """Of each dialogue, keep the prompt up to its first user turn, once."""
    max_chars: PositiveInt | None = None
    """Leave out records whose `messages` or text are longer."""
    shuffle: bool = False
    """Put the records in an order that looks random, and depends on each row's `id` or prompt alone."""
    skip: NonNegativeInt = 0
    """Then leave out the first so many records."""
    limit: PositiveInt | None = None
    """Then keep so many."""
    tag: str | None = None
    """A tag for every record, in place of its own. Tags select principles and labelling modes."""
    share: PositiveFloat | None = None
    """This source's part of the [mix](data.md#mixing)."""
    columns: dict[str, Words] = {}
    """[Your own column](data.md#other-column-names), or columns, for each of Charter's names. With `null`, the column
    of that name is ignored."""
    labels: Labels | None = None
    """What the [labels](#labels) of two answers mean, where they are numbers or other words than `a`, `b` and `tie`."""

    def __hash__(self) -> int:
        return hash((self.source, self.split, self.data_dir))

    @model_validator(mode="after")
    def _columns_have_a_use(self) -> Self:
        for name, own in self.columns.items():
            if own and name not in _COLUMNS:
                raise ValueError(f"'columns' has Charter's name first, and '{name}' is none. {suggest(name, _COLUMNS)}")
        return self


Sources = Annotated[list[Source], BeforeValidator(as_list), Field(min_length=1)]
