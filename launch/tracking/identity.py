"""Which W&B run a stage's folder belongs to."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path

from charter.data_prep.records import digest
from charter.launch.folder.files import write_json

_RECORD = "wandb.json"


@dataclass(frozen=True)
class Identity:
    id: str
    group: str


def identify(stage: Path) -> Identity:
    """Writes nothing, so a job and a sync agree whichever comes first.

    stage.json is written once, with the folder, so its time tells a resumed stage from one that was made again.
    """
    if (stage / _RECORD).exists():
        return Identity(**json.loads((stage / _RECORD).read_bytes()))
    made, run = stage / "stage.json", stage.parent
    unique = digest(stage.name, made.stat().st_mtime_ns, made.read_text(encoding="utf-8"))
    return Identity(unique, f"{run.name}-{digest(str(run))[:6]}")


def pin(stage: Path) -> None:
    """Record the identity, so that it survives a copy or a `touch`, which change the time and the path."""
    if not (stage / _RECORD).exists():
        write_json(stage / _RECORD, asdict(identify(stage)))
