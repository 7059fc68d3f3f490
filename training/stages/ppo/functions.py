"""Users' own reward functions."""

import runpy
from collections.abc import Callable
from pathlib import Path

from charter.data_prep.errors import CharterError


def load_function(file: str, name: str) -> Callable[..., object]:
    """Run a Python file, and return the function that it defines under `name`."""
    if not Path(file).is_file():
        raise CharterError(f"reward_function: there is no file named '{file}'.")
    try:
        defined = runpy.run_path(file)
    except Exception as error:
        raise CharterError(f"reward_function: {file} failed as it was loaded: {error!r}") from error
    if not callable(defined.get(name)):
        raise CharterError(f"reward_function: {file} has no function '{name}'. Name one as FILE.py:NAME.")
    return defined[name]
