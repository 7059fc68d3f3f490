"""A CSV sheet on which people rank sampled answers. Its text stays text in a spreadsheet, and reads back as it was."""

import csv
import json
import re
from collections.abc import Iterable, Set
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
_NUMBERED = re.compile(r"(response|rank)_(0|[1-9][0-9]{0,3})")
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


def is_sheet_row(header: Set[str], id: Any) -> bool:
    """Other files number their answers and ranks as well, and nothing in those is escaped."""
    if "rank_1" not in header or "messages" in header:
        return False
    # `dialogue` is often empty throughout, so people delete it. An id with a digit is escaped, and shows a sheet too.
    return {"prompt", "dialogue"} <= header or (isinstance(id, str) and from_cell(id) != id)


def as_written(filled: dict[str, Any]) -> dict[str, Any]:
    """A sheet's filled cells with the text, the messages and the provenance that they were written from."""
    cells = {name: from_cell(cell) if isinstance(cell, str) else cell for name, cell in filled.items()}
    if "dialogue" in cells:
        cells["messages"] = json.loads(cells.pop("dialogue"))
    elif "prompt" in cells:
        cells["messages"] = [{"role": "user", "content": cells["prompt"]}]
    if unfinished := re.findall(r"\d+", str(cells.get("cut_off", ""))):
        places = [place for place, number in enumerate(numbers_of("response", cells)) if str(number) in unfinished]
        cells["provenance"] = {"cut_off": places}
    return cells


def numbers_of(word: str, names: Iterable[str]) -> list[int]:
    """Those of the columns such as `rank_1` and `rank_2`."""
    numbered = (_NUMBERED.fullmatch(name) for name in names)
    return sorted(int(found[2]) for found in numbered if found and found[1] == word)
