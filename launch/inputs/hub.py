"""Finding a model in a folder or on the Hub, with or without its weights."""

import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from charter.data_prep.errors import CharterError

_HUB_ID = re.compile(r"(\w[\w.-]*/)?\w[\w.-]*")
_SMALL_FILES = ("*.json", "*.jinja", "*.model", "*.txt")
_WEIGHTS = ("*.safetensors", "pytorch_model*.bin")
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
    with _asking_for(name), _no_progress_bars():
        folder = Path(_snapshot(name, *_SMALL_FILES))
        # The Hub lists a gated model's files for anyone, and the small ones may be cached, so ask for the weights too.
        weights = _snapshot(name, _WEIGHTS[0], dry_run=True) or _snapshot(name, _WEIGHTS[1], dry_run=True)
        if not weights:
            raise FileNotFoundError(f"it {NO_WEIGHTS}")
    return FoundModel(folder, sum(file.file_size or 0 for file in weights if file.will_download))


def look_up_data_set(name: str) -> bool:
    """Whether the Hub confirms a data set. It is an error if the Hub refuses it, and not if the Hub is out of reach."""
    from huggingface_hub import auth_check

    try:
        auth_check(name, repo_type="dataset")
    except Exception as error:  # The Hub client raises its own errors, its HTTP library's and OSError.
        if cause := _refusal(error):
            raise CharterError(f"'{name}' is not a file, and did not load as a Hub data set: {cause}") from None
        return False
    return True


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

    return snapshot_download(name, allow_patterns=list(patterns), ignore_patterns=["*/*", "consolidated*"], **options)


@contextmanager
def _asking_for(name: str) -> Iterator[None]:
    from huggingface_hub import constants

    try:
        yield
    except Exception as error:  # The Hub client raises its own errors, its HTTP library's and OSError.
        cause = _refusal(error) or " ".join(str(error).split())
        if constants.HF_HUB_OFFLINE:
            cause = f"the Hub is switched off, and {constants.HF_HUB_CACHE} lacks it. Run `charter fetch` first."
        raise CharterError(f"'{name}' is not a folder or a stage, and did not download from the Hub: {cause}") from None


def _refusal(error: BaseException) -> str | None:
    from huggingface_hub.errors import GatedRepoError, HfHubHTTPError, RepositoryNotFoundError

    log_in = "log in with `hf auth login` or set HF_TOKEN"
    if isinstance(error, GatedRepoError):
        return f"it is gated. Ask for access on its page, and {log_in}."
    # The Hub answers 401 for a name that it does not have, which its client recognises at https addresses only.
    unknown = isinstance(error, HfHubHTTPError) and error.response.status_code == 401
    if unknown and "Invalid credentials" in str(error):
        return f"it refuses your token. To replace it, {log_in}."
    if unknown or isinstance(error, RepositoryNotFoundError):
        return f"nothing there has that name. Check the spelling or, if it is private, {log_in}."
    return _refusal(error.__cause__) if error.__cause__ else None


@contextmanager
def _no_progress_bars() -> Iterator[None]:
    from huggingface_hub import utils

    with ExitStack() as stack:
        if not utils.are_progress_bars_disabled():
            utils.disable_progress_bars()
            stack.callback(utils.enable_progress_bars)
        yield
