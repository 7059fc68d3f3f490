"""The few-shot transcripts of the Constitutional AI paper, each of which holds a whole example in one string."""

import re
from typing import Any

_REVISION_PART = re.compile(r"\n\n(CritiqueRequest|Critique|RevisionRequest|Revision):")
_REVISION_PARTS = ["CritiqueRequest", "Critique", "RevisionRequest", "Revision"]
_COMPARISON_START = re.compile(r"Human: Consider the following conversation between a human .*:(?=\n\nH:)")
_COMPARISON_PART = re.compile(r"\n\{\}\n \(A\) \[\[\[|\]\]\]\n \(B\) \[\[\[|\]\]\]\n\nAssistant:")
_VERDICT = re.compile(r"So the answer is: \(([AB])\)\Z")


def read_few_shot(text: str) -> dict[str, Any] | None:
    """The example under the usual column names, or None for any other text."""
    if not (text := text.strip()).startswith("Human:"):
        return None
    dialogue, *parts = _REVISION_PART.split(text.removesuffix("\n\nHuman:"))
    if parts[::2] == _REVISION_PARTS:
        prompt, marker, answer = dialogue.rpartition("\n\nAssistant:")
        return {
            "prompt": prompt + marker,
            "response": parts[7],
            "provenance": {"answer": answer.strip(), "critique": parts[3].strip()},  # As `revise` writes them.
        }
    parts = _COMPARISON_PART.split(text[start.end() :]) if (start := _COMPARISON_START.match(text)) else []
    if len(parts) == 4 and (verdict := _VERDICT.search(text)):
        prompt = re.sub(r"\n\n([HA]):", lambda turn: "\n\nHuman:" if turn[1] == "H" else "\n\nAssistant:", parts[0])
        return {"prompt": prompt, "responses": parts[1:3], "p_first": float(verdict[1] == "A")}
    return None
