"""A Hub data set's rows. `datasets` finds a split's files, but would retype their text, so Charter reads them."""

import os
from contextlib import suppress
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Any

from pydantic import BaseModel

from charter.data_prep.errors import CharterError, suggest
from charter.data_prep.hub import NotDownloaded, asking_the_hub
from charter.data_prep.readers.arrow import dataset_rows
from charter.data_prep.readers.files import READERS, Sought, file_rows
from charter.data_prep.readers.text import Rows, container
from charter.data_prep.records import digest
from charter.data_prep.settings import Source


class _Listing(BaseModel):
    commit: str
    loader: str
    """What `datasets` would read the files with."""
    splits: dict[str, list[str]]


def hub_rows(source: Source, sought: Sought, most_bytes: float) -> Rows:
    """A file is downloaded when its first row is wanted, unless that takes the downloads past `most_bytes`."""
    from huggingface_hub import hf_hub_download

    name, split = source.source, source.split or "train"
    failure = f"'{name}' is not a file, and did not load as a Hub data set"
    listing = _listing(name, source.data_dir, failure)
    if split not in listing.splits:
        raise CharterError(f"{name} has no split '{split}'. Pick one with split=NAME. {suggest(split, listing.splits)}")
    for file in listing.splits[split]:
        download: Any = partial(hf_hub_download, name, file, repo_type="dataset", revision=listing.commit)
        with asking_the_hub(failure):
            planned = download(dry_run=True)
        if planned.will_download and (most_bytes := most_bytes - planned.file_size) < 0:
            raise NotDownloaded(f"{name} is a large download. Run `charter fetch` first.")
        with asking_the_hub(failure):
            path = Path(download())
        if container(file) in READERS:
            yield from file_rows(path, sought)
        else:
            yield from _loaded(path, listing.loader)


def _listing(name: str, data_dir: str | None, failure: str) -> _Listing:
    """It is kept in the Hub's cache, for nodes with no network, and because `datasets` is slow to import."""
    from huggingface_hub import auth_check, constants, dataset_info
    from huggingface_hub.file_download import repo_folder_name

    folder = Path(constants.HF_HUB_CACHE, repo_folder_name(repo_id=name, repo_type="dataset"))
    path = folder / f"charter-{digest(name, data_dir)}.json"
    kept = _Listing.model_validate_json(path.read_bytes()) if path.exists() else None
    try:
        with asking_the_hub(failure):
            commit = str(dataset_info(name, expand=["sha"], timeout=constants.HF_HUB_ETAG_TIMEOUT).sha)
            if kept and kept.commit == commit:
                return kept
            auth_check(name, repo_type="dataset")  # Anyone may look a gated one up.
    except CharterError:
        if kept:
            return kept
        raise
    listing = _resolve(name, data_dir, commit, failure)
    with suppress(OSError):  # A cache that is shared may be read-only.
        folder.mkdir(parents=True, exist_ok=True)
        (written := path.with_suffix(f".{os.getpid()}")).write_text(listing.model_dump_json(), "utf-8")
        written.replace(path)
    return listing


def _resolve(name: str, data_dir: str | None, commit: str, failure: str) -> _Listing:
    from datasets import load_dataset_builder

    try:
        part = _part_named(name, data_dir, commit)
        builder = load_dataset_builder(name, name=part, data_dir=None if part else data_dir, revision=commit)
    except Exception as error:  # `datasets` and the Hub client share no base class for their errors.
        cause, _, advice = str(error).partition("\nExample of usage")
        remedy = ". Pick one with data_dir=NAME." if advice else ""
        raise CharterError(f"{failure}: {' '.join(cause.split())}{remedy}") from None
    splits = {
        str(split): [url.partition(f"@{commit}/")[2] for url in urls]
        for split, urls in builder.config.data_files.items()
    }
    if data_dir and not part:
        _refuse_other_splits(name, splits, builder.builder_configs)
    return _Listing(commit=commit, loader=builder.name, splits=splits)


def _part_named(name: str, data_dir: str | None, commit: str) -> str | None:
    """A part has the splits that the card gives it. For a folder, `datasets` goes by the files' names alone."""
    from datasets import get_dataset_config_names

    if data_dir:
        with suppress(ValueError):  # The data set as a whole mixes containers, which one folder need not.
            if (part := data_dir.rstrip("/")) in get_dataset_config_names(name, revision=commit):
                return part
    return None


def _refuse_other_splits(name: str, splits: dict[str, list[str]], parts: dict[str, Any]) -> None:
    """A file that no name marks is taken for `train`, though the card may hold it out."""
    patterns = [
        (str(PurePosixPath(config.data_dir or "", pattern)), str(split), part)
        for part, config in parts.items()
        for split, own in config.data_files.items()
        for pattern in own
    ]
    for split, files in splits.items():
        for file in files:
            stated = {own: part for pattern, own, part in patterns if fnmatchcase(file, pattern)}
            if stated and split not in stated:
                other, part = stated.popitem()
                raise CharterError(
                    f"The card of {name} has {file} in the split '{other}', and by its name it would be in '{split}'. "
                    f"Name a part of the card in place of the folder, as in data_dir={part}."
                )


def _loaded(path: Path, loader: str) -> Rows:
    """The rows of a container that only `datasets` reads, such as Arrow or a zip."""
    from datasets import load_dataset

    try:
        dataset = load_dataset(loader, data_files=str(path), split="train")
    except Exception as error:  # It passes on the errors of Arrow, JSON and the file system.
        raise CharterError(f"Cannot read {path}: {error.__cause__ or error}") from None
    return dataset_rows(path, dataset)
