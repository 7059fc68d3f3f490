"""Finding a model in a folder or on the Hub, with or without its weights."""

import re
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from charter.data_prep.errors import CharterError
from charter.data_prep.hub import asking_the_hub

_HUB_ID = re.compile(r"(\w[\w.-]*/)?\w[\w.-]*")
_SMALL_FILES = ("*.json", "*.jinja", "*.model", "*.txt")
_WEIGHTS = ("*.safetensors", "pytorch_model*.bin")
_QUIET_SECONDS = 2
NO_WEIGHTS = "has no weights, as *.safetensors or pytorch_model*.bin files."


@dataclass(frozen=True)
class FoundModel:
    folder: Path
    """It has the config and the tokenizer, and perhaps no weights yet."""
    bytes_to_download: int = 0


def find_model(name: str) -> Path:
    """A model's folder. A Hub model is downloaded, without any code that it ships."""
    if folder := _local(name):
        return folder
    with _asking_for(name):
        return _with_weights(name)


def look_up_model(name: str) -> FoundModel:
    """Fail as `find_model` would, and download only the small files."""
    if folder := _local(name):
        return FoundModel(folder)
    with suppress(OSError, ValueError):  # A model that is all here serves whatever the Hub says.
        return FoundModel(_with_weights(name, local_files_only=True))
    with _asking_for(name):
        folder = Path(_snapshot(name, *_SMALL_FILES))
        # The Hub lists a gated model's files for anyone, and the small ones may be cached, so ask for the weights too.
        weights = _snapshot(name, _WEIGHTS[0], dry_run=True) or _snapshot(name, _WEIGHTS[1], dry_run=True)
        if not weights:
            raise FileNotFoundError(f"it {NO_WEIGHTS}")
    return FoundModel(folder, sum(file.file_size or 0 for file in weights if file.will_download))


def has_weights(folder: Path) -> bool:
    return any(any(folder.glob(pattern)) for pattern in _WEIGHTS)


def _local(name: str) -> Path | None:
    if (path := Path(name).expanduser()).is_dir():
        return path.resolve()
    if not _HUB_ID.fullmatch(name) or path.exists():
        raise CharterError(f"There is no model folder named '{name}'.")
    return None


def _with_weights(name: str, **options: bool) -> Path:
    for pattern in _WEIGHTS:
        if any((folder := Path(_snapshot(name, *_SMALL_FILES, pattern, **options))).glob(pattern)):
            return folder
    raise FileNotFoundError(f"it {NO_WEIGHTS}")


def _snapshot(name: str, *patterns: str, **options: Any) -> Any:
    from huggingface_hub import snapshot_download  # Slow to import, and local folders have no use for it.
    from huggingface_hub.utils import tqdm

    class LateBar(tqdm):
        """Files that are small or cached come before it shows."""

        def __init__(self, *given: Any, **named: Any) -> None:
            super().__init__(*given, **named | {"delay": _QUIET_SECONDS})

    ignored = ["*/*", "consolidated*"]
    return snapshot_download(name, allow_patterns=[*patterns], ignore_patterns=ignored, tqdm_class=LateBar, **options)


def _asking_for(name: str) -> AbstractContextManager[None]:
    return asking_the_hub(f"'{name}' is not a folder or a stage, and did not download from the Hub")
