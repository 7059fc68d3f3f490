"""Chat markers in text that is bound for a server, which would read a typed `<|im_end|>` as the end of a turn.

The server's template cannot be seen, so these are the common families' spellings. Each is as narrow as it can be, since
whatever matches is changed: `<b>`, `[ARGS]` and Haskell's `<|>` are ordinary text.
"""

import re

_BAR = "|\uff5c"  # DeepSeek's is full-width.
_SPELLINGS = (
    rf"</?[{_BAR}][^\s<>{_BAR}][^\s<>]*>",  # ChatML, Llama 3, Phi, DeepSeek and most others.
    r"<\w+\|>",  # Gemma 4 closes <|turn> with <turn|>.
    r"<(?:bos|eos|start_of_turn|end_of_turn)>",
    r"</?(?:s|think|tool_call|tool_response)>",
    r"<</?SYS>>",
    r"\[/?(?:INST|SYSTEM_PROMPT|THINK|MODEL_SETTINGS|AVAILABLE_TOOLS|TOOL_CALLS|TOOL_RESULTS|TOOL_CONTENT|CALL_ID)\]",
)
# Only its first character is consumed, so a marker inside another is found too.
_MARKER_START = re.compile(rf"(?={'|'.join(_SPELLINGS)}).")


def defuse(text: str) -> str:
    """With a space after each marker's first character, as `ChatFormat` breaks one that it cannot spell another way."""
    return _MARKER_START.sub(r"\g<0> ", text)
