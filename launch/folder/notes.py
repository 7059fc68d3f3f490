"""What a run writes down for its report, because it could not be worked out later."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from charter.data_prep.constitution import Constitution
from charter.data_prep.records import digest
from charter.launch.folder.files import write_json
from charter.launch.folder.run_folder import RunFolder


def write_progress(folder: RunFolder, reached: Sequence[str], error: str | None = None) -> None:
    """`reached` are the stages whose folders this run has checked. Any others may come from other settings."""
    write_json(folder.path / "progress.json", {"recipe": _recipe_digest(folder), "reached": reached, "error": error})


def read_progress(folder: RunFolder) -> dict[str, Any] | None:
    """None if the latest run was by a release that did not record it."""
    progress = _read(folder.path / "progress.json")
    return progress if progress.get("recipe") == _recipe_digest(folder) else None


def write_principles(stage: Path, constitution: Constitution) -> None:
    write_json(stage / "principles.json", {principle.id: principle.text for principle in constitution.principles})


def read_principles(stage: Path) -> dict[str, str]:
    """Each principle's text by its id, as it was when the stage ran."""
    return _read(stage / "principles.json")


def _recipe_digest(folder: RunFolder) -> str:
    return digest((folder.path / "recipe.yaml").read_text(encoding="utf-8"))


def _read(path: Path) -> dict[str, Any]:
    return json.loads(path.read_bytes()) if path.exists() else {}
