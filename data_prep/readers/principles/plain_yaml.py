"""YAML and JSON in which every scalar stays the text that was typed."""

import logging
import re
from pathlib import Path
from typing import Any

import yaml

from charter.data_prep.errors import CharterError
from charter.data_prep.readers.text import MAX_DEPTH, TOO_DEEP

MAX_CONSTITUTION = 2**20
FORMATS = "A constitution is a list in a .txt or .md file, YAML, or one JSON value."
TOO_LARGE = f"a constitution is longer than the limit of {MAX_CONSTITUTION:,} characters"
_LIKE_TEXT = re.compile(r" #\w.*")

log = logging.getLogger(__name__)


class _Loader(yaml.BaseLoader):
    """`no` and `007` are not retyped, and a null key is left out. An alias counts as all that it stands for."""

    def __init__(self, text: str, path: Path) -> None:
        super().__init__(text)
        self.name, self._depth, self._size = str(path), 0, 0
        self._text = text
        self._sizes: dict[yaml.Node, int] = {}

    def compose_node(self, parent: yaml.Node | None, index: Any) -> yaml.Node:
        if (depth := self._depth) > MAX_DEPTH:
            raise CharterError(f"{self.name}:{self.line + 1}: {TOO_DEEP}.")
        before, self._depth = self._size, depth + 1
        node = super().compose_node(parent, index)
        own = len(node.value) if isinstance(node, yaml.ScalarNode) else 0
        self._size, self._depth = before + self._sizes.setdefault(node, self._size - before + max(own, 1)), depth
        if self._size > MAX_CONSTITUTION:
            raise CharterError(f"{self.name}:{self.line + 1}: with its aliases written out, {TOO_LARGE}.")
        return node

    def construct_scalar(self, node: yaml.ScalarNode) -> str:
        """JSON escapes an emoji as two halves, which YAML leaves apart."""
        if not node.style and (rest := _LIKE_TEXT.match(self._text, node.end_mark.index)):
            place = f"{self.name}:{node.end_mark.line + 1}"
            log.warning("%s: %r is read as a comment. To keep it, put the sentence in quotes.", place, rest[0].strip())
        return super().construct_scalar(node).encode("utf-16", "surrogatepass").decode("utf-16")

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        mapping = super().construct_mapping(node, deep)
        seen = set()
        for key, value in node.value:
            if key.value in seen:  # YAML keeps the last, so a forgotten dash would lose a principle.
                raise yaml.MarkedYAMLError(problem=f"'{key.value}' is given twice", problem_mark=key.start_mark)
            seen.add(key.value)
            if value.value in ("", "~", "null") and not value.style:
                del mapping[key.value]
        return mapping


def read_yaml(text: str, path: Path) -> Any:
    try:
        return _Loader(text, path).get_single_data()
    except (ValueError, OverflowError):
        raise CharterError(f"{path} has a \\u or \\U escape that stands for no whole character.") from None
    except yaml.YAMLError as error:
        raise CharterError(f"{path} is not valid YAML: {error}\n{FORMATS}") from None
