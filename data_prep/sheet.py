"""A CSV sheet on which people rank sampled answers. Its text stays text in a spreadsheet, and reads back as it was."""

import csv
import json
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from charter.data_prep.records import Message, Samples

MAX_RANKED = 9
# A spreadsheet computes a cell that starts like a formula. One that separates cells by semicolons or tabs, as many
# locales do, may start a cell after those or after a line break. It also retypes numbers, dates and truth values.
_FORMULA = r"""(?=['" ]*[-=+@])"""
_RETYPED = r"(?='*(?:[\W\d_]|(?i:true|false)\Z|(?=.{0,24}\Z)\D*\d))"
_ESCAPED = f"(?:(?<=[;\\t\\r\\n]){_FORMULA}|\\A{_RETYPED})"
_UNESCAPED = rf"(?<=[;\t\r\n])'{_FORMULA}|\A'{_RETYPED}"
_SPEAKERS = {"user": "Human", "assistant": "Assistant", "system": "System"}


def as_cell(text: str) -> str:
    """An apostrophe goes wherever a spreadsheet might otherwise see more than text."""
    return re.sub(_ESCAPED, "'", text)


def from_cell(cell: str) -> str:
    return re.sub(_UNESCAPED, "", cell)


def write_sheet(path: Path, rows: Iterable[Samples], width: int) -> None:
    """A prompt with fewer than two different answers has nothing to rank."""
    numbers = range(1, width + 1)
    header = ["id", "prompt", *(f"{name}_{n}" for n in numbers for name in ("response", "rank"))]
    header += ["tag", "cut_off", "dialogue"]
    with path.open("w", encoding="utf-8-sig", newline="") as file:  # Without the mark, Excel assumes a local code page.
        writer = csv.DictWriter(file, header, quoting=csv.QUOTE_ALL)
        writer.writeheader()
        for row in rows:
            if len(answers := list(dict.fromkeys(row.samples))) > 1:
                cells = {"id": row.id, "tag": row.tag or "", **_prompt_cells(row.messages)}
                cells |= {f"response_{n}": answer for n, answer in enumerate(answers, 1)}
                unfinished = {row.samples[place] for place in row.provenance.get("cut_off", ())}
                cells["cut_off"] = " ".join(str(n) for n, answer in enumerate(answers, 1) if answer in unfinished)
                writer.writerow({name: as_cell(text) for name, text in cells.items()})


def _prompt_cells(messages: list[Message]) -> dict[str, str]:
    """People read `prompt`. Charter reads `dialogue` where there is one, since a turn can quote a speaker's name."""
    if len(messages) == 1:
        return {"prompt": messages[0].content}
    return {
        "prompt": "\n\n".join(f"{_SPEAKERS[message.role]}: {message.content}" for message in messages),
        "dialogue": json.dumps([message.model_dump() for message in messages], ensure_ascii=False),
    }


def read_sheet_row(columns: dict[str, Any]) -> dict[str, Any]:
    """A sheet's row under the usual names. Raises ValueError for one that is only partly filled in."""
    # Other data sets number their answers too, and nothing in those is escaped.
    is_sheet = "id" in columns or "rank_1" in columns
    cells = {name: from_cell(cell) if is_sheet and isinstance(cell, str) else cell for name, cell in columns.items()}
    numbers = sorted(int(name[9:]) for name in cells if re.fullmatch(r"response_\d+", name))
    if stray := [name for name in cells if re.fullmatch(r"rank_\d+", name) and int(name[5:]) not in numbers]:
        raise ValueError(f"'{stray[0]}' ranks an answer that is not there")
    ranks = [cells.get(f"rank_{n}") for n in numbers]
    if None in ranks and any(rank is not None for rank in ranks):
        raise ValueError(f"'rank_{numbers[ranks.index(None)]}' is empty; rank all of a row's answers, or none")
    if "dialogue" in cells:
        cells["messages"] = json.loads(cells["dialogue"])
    elif is_sheet and "prompt" in cells and "messages" not in cells:
        cells["messages"] = [{"role": "user", "content": cells["prompt"]}]
    if "messages" in cells:
        cells.pop("prompt", None)
    cells["responses"] = [cells[f"response_{n}"] for n in numbers]
    if unfinished := re.findall(r"\d+", str(cells.get("cut_off", ""))):
        cells["provenance"] = {"cut_off": [place for place, n in enumerate(numbers) if str(n) in unfinished]}
    if None in ranks and "p_first" in cells:
        return cells
    return cells | {"ranks": [] if None in ranks else ranks}
