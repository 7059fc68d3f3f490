"""What an input holds, as a digest. Stored runs are compared with these, so they never change."""

import hashlib
from collections.abc import Sequence
from pathlib import Path

from charter.data_prep.records import Record

_BLOCKS, _BLOCK_BYTES = 4096, 4096


def records_digest(records: Sequence[Record]) -> str:
    content = hashlib.sha256()
    for record in records:
        content.update(record.to_line().encode())
    return content.hexdigest()[:16]


def model_digest(folder: Path) -> str:
    """Files up to 16 MB are read whole. Larger ones are sampled evenly, which training all but surely changes."""
    content = hashlib.sha256()
    for path in sorted(folder.iterdir()):
        if path.suffix in (".json", ".jinja", ".model", ".txt", ".safetensors", ".bin"):
            size = path.stat().st_size
            content.update(f"{path.name}:{size}".encode())
            with path.open("rb", buffering=0) as file:
                for offset in range(0, size, max(_BLOCK_BYTES, size // _BLOCKS)):
                    file.seek(offset)
                    content.update(file.read(_BLOCK_BYTES))
    return content.hexdigest()[:16]
