"""The recipes, constitutions, clusters, prompts and templates that ship with Charter."""

from pathlib import Path

FOLDER = Path(__file__).resolve().parent


def shipped(kind: str) -> dict[str, Path]:
    """Shipped files of one kind ("recipes", "constitutions", "clusters", "prompts" or "templates"), by name."""
    return {path.stem: path for path in sorted((FOLDER / kind).iterdir())}
