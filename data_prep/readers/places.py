"""Where a source's or a constitution's name points: at a shipped file, a local path or the Hub."""

import re
from pathlib import Path

from charter.configs import shipped
from charter.data_prep.errors import CharterError, suggest
from charter.data_prep.readers.files import READERS
from charter.data_prep.readers.text import container

_SHIPPED = "charter:"
OWNER_AND_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*")


def local_path(name: str, kind: str) -> Path:
    """`kind` is the folder of shipped files in which a `charter:` name is looked up."""
    if not name.startswith(_SHIPPED):
        return Path(name).expanduser()
    known = {_SHIPPED + stem: path for stem, path in shipped(kind).items()}
    if name in known:
        return known[name]
    raise CharterError(f"Charter ships no {kind} named '{name}'. {suggest(name, known)}")


def locate_source(name: str) -> Path | None:
    """A data source's path, or None for a Hub data set."""
    if (path := local_path(name, "prompts")).exists():
        return path
    if OWNER_AND_NAME.fullmatch(name) and container(name) not in READERS:
        return None
    raise CharterError(f"There is no file, folder or earlier stage named '{name}'.")
