"""A Hub data set's rows. `datasets` finds a split's files, but would retype their text, so Charter reads them."""

import os
from functools import partial
from pathlib import Path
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
        if container(file) in READERS.keys() - {".txt"}:
            yield from file_rows(path, sought)
        else:
            yield from _loaded(path, listing.loader)


def _listing(name: str, data_dir: str | None, failure: str) -> _Listing:
    """It is kept beside the Hub's cache, for nodes with no network, and because `datasets` is slow to import."""
    from huggingface_hub import auth_check, constants, dataset_info

    path = Path(constants.HF_ASSETS_CACHE, "charter", f"{digest(name, data_dir)}.json")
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
    path.parent.mkdir(parents=True, exist_ok=True)
    (written := path.with_suffix(f".{os.getpid()}")).write_text(listing.model_dump_json(), "utf-8")
    written.replace(path)
    return listing


def _resolve(name: str, data_dir: str | None, commit: str, failure: str) -> _Listing:
    from datasets import load_dataset_builder

    try:
        builder = load_dataset_builder(name, data_dir=data_dir, revision=commit)
    except Exception as error:  # `datasets` and the Hub client share no base class for their errors.
        cause, _, advice = str(error).partition("\nExample of usage")
        remedy = ". Give its folder as data_dir." if advice else ""
        raise CharterError(f"{failure}: {' '.join(cause.split())}{remedy}") from None
    splits = {
        str(split): [url.partition(f"@{commit}/")[2] for url in urls]
        for split, urls in builder.config.data_files.items()
    }
    return _Listing(commit=commit, loader=builder.name, splits=splits)


def _loaded(path: Path, loader: str) -> Rows:
    """The rows of a container that only `datasets` reads, such as Arrow or a zip."""
    from datasets import load_dataset

    try:
        dataset = load_dataset(loader, data_files=str(path), split="train")
    except Exception as error:  # It passes on the errors of Arrow, JSON and the file system.
        raise CharterError(f"Cannot read {path}: {error.__cause__ or error}") from None
    return dataset_rows(path, dataset)
