"""A constitution as people type it: a list in plain text or Markdown, or a principle on each line."""

import logging
import re
from pathlib import Path

from charter.data_prep.errors import CharterError
from charter.data_prep.readers.text import FENCE

_ITEM = re.compile(r"\s*(?:[-*+\u2013\u2014]\s|[•·◦]|\(?\d{1,3}(?:[.)](?!\d)|[、\uff0e\uff09]))\s*(?:\[[ xX]\]\s)?")
_HEADING = re.compile(r"\s*#+(?:\s|\Z)")
_RULE = re.compile(r"\s*([-=*_])(?:\s*\1){2,}\s*\Z")
_NOT_SHOWN = re.compile(
    r"\A---\n(?:(?:tags|categories|authors?|aliases|keywords):\n(?:- .*\n)+|\w[\w-]*:.*\n(?:[ \t].*\n)*)+---\n"
    r"|<!--(?:(?!<!--|-->).)*(?:\n(?:(?!<!--|-->).)*)*-->"
)
_SENTENCE_END = re.compile(r"""[.!?。\uff01\uff1f।؟][*_"'\u201d\u2019)]*\Z""")
_QUOTED = re.compile(r""""([^"]*)"|'([^']*)'""")

log = logging.getLogger(__name__)


def read_list(text: str, path: Path) -> list[str]:
    """The items of its lists, or its lines if it has none. Headings are left out."""
    lines = _NOT_SHOWN.sub(lambda hidden: "\n" * hidden[0].count("\n"), text).expandtabs(4).split("\n")
    sections = set()
    for index, (line, below) in enumerate(zip(lines, [*lines[1:], ""], strict=True)):
        alone = not index or not lines[index - 1].strip()
        underlined = alone and below.strip()[:3] in ("===", "---") and _RULE.match(below) and not _ITEM.match(line)
        is_sentence = below.strip().startswith("-") and line.rstrip().endswith((".", "。"))  # With a rule under it.
        if (underlined and not is_sentence) or _HEADING.match(line) or _RULE.match(line) or FENCE.match(line):
            lines[index] = ""
            if not line[0].isspace():
                sections.add(index + 1)
    principles, left_out = _items(lines, sections, path) if any(map(_ITEM.match, lines)) else _whole_lines(lines, path)
    if left_out:
        numbers = ", ".join(map(str, left_out[:10])) + ", ..." * (len(left_out) > 10)
        log.warning("%s: the lines that are not read as principles are left out: %s.", path, numbers)
    if lead_in := next((own for number in left_out if (own := lines[number - 1].strip()).endswith(":")), None):
        log.warning("%s: the principles under %r are read without it, so each must make sense alone.", path, lead_in)
    return [own[1:-1] if _QUOTED.fullmatch(own) else own for own in principles]


def _items(lines: list[str], sections: set[int], path: Path) -> tuple[list[str], list[int]]:
    """An item takes in what is indented under it, sub-items too, and the rest of a sentence that was wrapped.

    `sections` are the lines at which a heading or a rule stood, which ends an item.
    """
    items: list[str] = []
    left_out: list[int] = []
    margin = None  # Where the open item's marker stands.
    for number, (above, line) in enumerate(zip(["", *lines], lines, strict=False), 1):
        margin = None if number in sections else margin
        if not (words := line.strip()):
            continue
        indent, marker = len(line) - len(line.lstrip()), _ITEM.match(line)
        if margin is not None and indent > margin + bool(marker):
            items[-1] += f" {words}"
        elif marker:
            items.append(line[marker.end() :].strip())
            margin = indent
        elif margin is not None and above.strip() and words[0].islower() and not _SENTENCE_END.search(items[-1]):
            items[-1] += f" {words}"
        elif margin is None or not above.strip() or words.endswith(":"):
            left_out.append(number)
            margin = None
        else:
            raise CharterError(
                f"{path}:{number}: start this line with '- ' if it is a principle, or indent it if it goes on from "
                "the one above."
            )
    return [item.strip() for item in items if item.strip()], left_out


def _whole_lines(lines: list[str], path: Path) -> tuple[list[str], list[int]]:
    filled = {number: line.strip() for number, line in enumerate(lines, 1) if line.strip()}
    titles = [number for number, line in filled.items() if line.endswith(":")]
    filled = {number: line for number, line in filled.items() if not line.endswith(":")}
    unfinished = [number for number, line in filled.items() if not _SENTENCE_END.search(line)]
    if row := next((number for number, line in filled.items() if line.startswith("|")), None):
        raise CharterError(f"{path}:{row}: a table is not read. Start each principle's line with '- '.")
    if 0 < len(unfinished) < len(filled) and unfinished[0] != max(filled):
        raise CharterError(
            f"{path}:{unfinished[0]}: this line does not end a sentence as others do, so it may be a title or part "
            "of a principle. Start each principle with '- '."
        )
    return list(filled.values()), titles
