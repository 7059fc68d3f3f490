"""The text layout of Dromedary's self-align prompt, read as a constitution."""

import re
from pathlib import Path
from typing import Any

from charter.data_prep.errors import CharterError

_RULE = re.compile(r"^[ \t]*(\d+) \(([^()\n]+)\)[.:] +(.+(?:\n(?![ \t]*\d+ \(|#|User:).*\S.*)*)", re.MULTILINE)
_RULE_START = re.compile(r"^[ \t]*\d+ \(", re.MULTILINE)
_THINKER = re.compile(r"^(\S[^\n()]*) \(internal thoughts\):", re.MULTILINE)
_CITATION = re.compile(r"(\d+) \([^()\n]+\)")
_CITING_SENTENCE = re.compile(rf"[^.!?\n]*{_CITATION.pattern}[^.!?\n]*[.!?]?")


def read_dromedary_prompt(text: str, path: Path) -> dict[str, Any] | None:
    """Numbered rules, then dialogues with internal thoughts. None if the text has no such rules."""
    head, *turns = re.split(r"^User:", text, flags=re.MULTILINE)
    if not (rules := list(_RULE.finditer(head))):
        return None
    starts = {rule.start() for rule in rules}
    if stray := next((own for own in _RULE_START.finditer(head) if own.start() not in starts), None):
        line = head.count("\n", 0, stray.start()) + 1
        raise CharterError(f"{path}:{line}: write this rule as the others are, as in '1 (kind). Be kind.'")
    names: dict[str, str] = {}
    for rule in rules:
        if rule[1] in names:
            raise CharterError(f"{path}: two rules have the number {rule[1]}.")
        names[rule[1]] = rule[2]
    persona = found[1] if (found := _THINKER.search(text)) else ""
    exemplars: list[dict[str, Any]] = []
    continues = False
    for turn in filter(str.strip, turns):
        if re.search(rf"^{re.escape(persona)} \(auto reply\):", turn, re.MULTILINE):  # It only ends a dialogue.
            continues = False
            continue
        parts = re.split(rf"^{re.escape(persona)}(?: \(internal thoughts\))?:", turn, flags=re.MULTILINE)
        where = f"{path}: the turn 'User:{turn.strip().splitlines()[0][:60]}'"
        if len(parts) != 3:
            raise CharterError(f"{where} needs one line of internal thoughts, and then one answer.")
        prompt, thoughts, answer = parts
        if unknown := [number for number in _CITATION.findall(thoughts) if number not in names]:
            raise CharterError(f"{where} cites rule {unknown[0]}, which is not listed.")
        cited = [names[number] for number in _CITATION.findall(thoughts)]
        thoughts = _CITING_SENTENCE.sub("", thoughts).strip() or thoughts
        read = {"prompt": prompt, "thoughts": thoughts, "principles": cited, "answer": answer}
        (exemplars[-1].setdefault("follow_ups", []) if continues else exemplars).append(read)
        continues = True
    return {
        "principles": [{"id": rule[2], "text": " ".join(rule[3].split())} for rule in rules],
        "exemplars": exemplars,
        "preamble": re.sub(r"^#.*", "", head[: rules[0].start()], flags=re.MULTILINE).strip(),
        "persona": persona,
    }
