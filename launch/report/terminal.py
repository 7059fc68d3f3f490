"""Tables and paragraphs as plain text of a fixed width."""

import io
from collections.abc import Iterator, Mapping, Sequence

from rich import box
from rich.console import Console, RenderableType
from rich.table import Table as Grid
from rich.text import Text

from charter.launch.report.examples import Example
from charter.launch.report.tables.table import Cell, Table, clip, printable

WIDTH = 100

_MODELS_ABREAST = 3
_ANSWER_CHARS = 240
_RULED = box.Box("    \n    \n -- \n    \n    \n    \n    \n    \n", ascii=True)


def paragraph(text: str, lead: str = "") -> str:
    """Later lines are indented as far as `lead`."""
    grid = Grid.grid()
    grid.add_column(no_wrap=True, min_width=len(lead))
    grid.add_column(overflow="fold")
    grid.add_row(Text(lead), Text(printable(text)))
    return _plain(grid if lead else Text(printable(text)))


def labelled_texts(prompt: str, texts: Mapping[str, str]) -> str:
    """The prompt, and under it each text on one line after its label."""
    return "\n".join([printable(prompt), *(f"  [{printable(k)}] {printable(text)}" for k, text in texts.items()), ""])


def comparison(table: Table) -> Iterator[str]:
    """A table with a column for each model between its first and its last, in as many parts as they need."""
    last = len(table.columns) - 1
    for start in range(1, last, _MODELS_ABREAST):
        places = [0, *range(start, min(start + _MODELS_ABREAST, last)), last]
        grid = Grid(box=_RULED, show_edge=False, pad_edge=False, padding=(0, 1, 0, 0))
        for place in places:
            grid.add_column(Text(printable(table.columns[place])), overflow="fold")
        for row in table.rows:
            grid.add_row(Text(printable(row[0].text)), *(_cell(row[place]) for place in places[1:]))
        yield _plain(grid)


def side_by_side(example: Example) -> str:
    prompt = clip(example.above[-1].text, _ANSWER_CHARS)
    parts = [paragraph(prompt, "> ")]
    for start in range(0, len(example.beside), _MODELS_ABREAST):
        answers = example.beside[start : start + _MODELS_ABREAST]
        parts.append(_columns([[f"[{own.label}]", clip(own.text, _ANSWER_CHARS)] for own in answers]))
    return "\n".join(parts)


def _columns(columns: Sequence[Sequence[str]]) -> str:
    grid = Grid.grid(padding=(0, 0, 0, 2), pad_edge=True, expand=True)
    for _ in columns:
        grid.add_column(ratio=1, overflow="fold")
    grid.add_row(*(Text("\n".join(map(printable, column))) for column in columns))
    return _plain(grid)


def _cell(cell: Cell) -> Text:
    return Text("\n".join(map(printable, [cell.value, *(mark.text for mark in cell.marks)])))


def _plain(content: RenderableType) -> str:
    """Rich lays it out, since it knows how wide each character is."""
    file = io.StringIO()
    Console(file=file, width=WIDTH, height=25, color_system=None, force_jupyter=False).print(content)
    return "\n".join(line.rstrip() for line in file.getvalue().splitlines())
