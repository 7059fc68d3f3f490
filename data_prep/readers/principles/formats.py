"""Telling which format a constitution's file is in."""

import re
from pathlib import Path
from typing import Any

from charter.data_prep.errors import CharterError
from charter.data_prep.readers.principles.dromedary import read_dromedary_prompt
from charter.data_prep.readers.principles.lists import read_list
from charter.data_prep.readers.principles.plain_yaml import FORMATS, MAX_CONSTITUTION, TOO_LARGE, read_yaml
from charter.data_prep.readers.principles.published import with_usual_keys
from charter.data_prep.readers.text import container, open_text, unfenced

_YAML_KEYS = "id|text|critique|revision|comparison|negated|weight|tags"
_YAML = re.compile(
    rf"""\A\s*(?:(?:```|~~~).*\n\s*)?(?:\{{|\[\s*["'{{])|^principles:|^ *- +(?:\{{ *)?(?:{_YAML_KEYS}):""", re.MULTILINE
)


def read_content(path: Path) -> dict[str, Any]:
    """What a constitution's file holds, under the keys of Charter's own YAML, and not yet checked."""
    with open_text(path) as file:
        text = file.read(MAX_CONSTITUTION + 1)
    if len(text) > MAX_CONSTITUTION:
        raise CharterError(f"{path}: {TOO_LARGE}.")
    suffix = container(path.name)
    is_prose = suffix in (".txt", ".md", ".markdown")
    if is_prose and (prompt := read_dromedary_prompt(text, path)):
        return prompt
    if is_prose and not _YAML.search(text):
        content = read_list(text, path) or None
    else:
        text = unfenced(text, path)
        content = read_yaml(text.replace("\t", " ") if suffix == ".json" else text, path)  # YAML has no tab indents.
    if not isinstance(content, dict | list):
        raise CharterError(f"{path} holds no list of principles. Start each principle's line with '- '. {FORMATS}")
    return with_usual_keys(content, path)
