"""How many rows each stage reads, if none is dropped."""

from itertools import islice
from pathlib import Path

from charter.data_prep.readers.places import local_path
from charter.data_prep.readers.qa_text import ANSWER_END
from charter.data_prep.readers.sources import mixed_size, source_rows
from charter.data_prep.settings import GenerateSettings, GrowthStage, ReviseSettings, Shape, Source, Stage
from charter.launch.recipe import Recipe
from charter.training.settings import PretrainSettings

ASSUMED_ROWS = 50_000
_MOST_PARSED = 20_000
_BYTES_A_TOKEN = 4


class Rows:
    def __init__(self, recipe: Recipe) -> None:
        self._stages = recipe.stages
        self._counts: dict[tuple[str, str | None, str | None], int | None] = {}
        self.assumed: set[str] = set()
        """The sources whose size is a guess."""

    def of(self, stage: Stage) -> int:
        """The rows of its `data`, or the prompts that it grows."""
        if isinstance(stage, GrowthStage):
            return stage.count
        if isinstance(stage, PretrainSettings):
            windows = -(-text_bytes(stage) // (_BYTES_A_TOKEN * stage.context))
            return max(windows, sum(map(_exchanges, stage.data)))
        sources, shape = stage.sources()["data"]
        return mixed_size([self._selected(source, shape) for source in sources], [source.share for source in sources])

    def _selected(self, source: Source, shape: Shape) -> int:
        place = source.source, source.data_dir, source.split
        if source.source in self._stages:
            count: int | None = self._made(self._stages[source.source], shape)
        else:
            count = self._counts[place] = self._counts[place] if place in self._counts else _count(source)
        if count is None and not source.limit:
            self.assumed.add(source.source)
        if count is None:
            return source.limit or ASSUMED_ROWS
        return max(1, min(count - source.skip, source.limit or count))

    def _made(self, stage: Stage, shape: Shape) -> int:
        if isinstance(stage, GenerateSettings):
            return self.of(stage) * {"conversations": stage.n, "pairs": stage.n // 2}.get(shape, 1)
        return self.of(stage) * (stage.rounds if isinstance(stage, ReviseSettings) else 1)


def text_bytes(stage: Stage) -> int:
    """The size of the stage's files. A source that is not a local file or folder counts as 100 MB."""
    files = (file for source in stage.data for file in [_path(source), *_path(source).rglob("*")] if not file.is_dir())
    return max(1, sum(file.stat().st_size if file.exists() else 10**8 for file in files))


def _exchanges(source: Source) -> int:
    """Those in a text file of questions and answers, each of which is a row however short it is."""
    if not (path := _path(source)).is_file() or path.suffix != ".txt":
        return 0
    with path.open("rb") as file:
        return sum(line.upper().count(ANSWER_END.encode()) for line in file)


def _path(source: Source) -> Path:
    return local_path(source.source, "prompts")


def _count(source: Source) -> int | None:
    """None for a Hub data set, and for one that would take seconds to count."""
    if not (path := _path(source)).exists():
        return None
    if path.suffix in (".jsonl", ".ndjson", ".txt") and path.is_file():
        with path.open("rb") as file:
            return sum(not line.isspace() for line in file)
    count = sum(1 for _ in islice(source_rows(source, path, "prompts"), _MOST_PARSED))
    return count if count < _MOST_PARSED else None
