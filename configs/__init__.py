"""The recipes, constitutions, prompts and templates that ship with Charter."""

from pathlib import Path

FOLDER = Path(__file__).resolve().parent


def shipped(kind: str) -> dict[str, Path]:
    """The shipped files of one kind ("recipes", "constitutions", "prompts" or "templates"), by name."""
    return {path.stem: path for path in sorted((FOLDER / kind).iterdir())}
