"""The rows of Parquet files and of `datasets`, with their typed cells as JSON would hold them."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import date, time, timedelta
from decimal import Decimal
from pathlib import Path
from typing import Any
from uuid import UUID

from charter.data_prep.errors import CharterError
from charter.data_prep.readers.cells import BadRow, header_names
from charter.data_prep.readers.text import MAX_DEPTH, TOO_DEEP, Rows

_BATCH, _BUFFER = 1024, 2**20


def parquet_rows(path: Path) -> Rows:
    return _numbered(path, _parquet(path))


def dataset_rows(name: str | Path, dataset: Any) -> Rows:
    header_names(dataset.column_names, str(name))
    return _numbered(name, _dataset(dataset))


def _parquet(path: Path) -> Iterator[dict[str, Any]]:
    from pyarrow import parquet

    # By default, Arrow keeps all the bytes that it has read.
    file = parquet.ParquetFile(path, pre_buffer=False, buffer_size=_BUFFER)
    header_names(file.schema_arrow.names, str(path))
    for batch in file.iter_batches(_BATCH):
        yield from batch.to_pylist(maps_as_pydicts="strict")


def _dataset(dataset: Any) -> Iterator[dict[str, Any]]:
    """A column of JSON is decoded. Images and sounds, which take time and other packages, are not."""
    from datasets.features.features import Features, require_storage_embed

    decoded = Features({name: kind for name, kind in dataset.features.items() if not require_storage_embed(kind)})
    for batch in dataset.with_format("arrow").iter(_BATCH):  # The format that it was saved with may hide columns.
        for row in batch.to_pylist():
            yield row | decoded.decode_example({name: row[name] for name in decoded})


def _numbered(name: str | Path, rows: Iterable[dict[str, Any]]) -> Rows:
    """An empty row is left out, as it is from a CSV file."""
    from pyarrow import ArrowException

    try:
        for number, row in enumerate(rows, 1):
            try:
                cells = {column: _plain(cell, 1) for column, cell in row.items()}
            except BadRow as problem:
                yield f"{name}, row {number}", problem
                continue
            if any(cell not in (None, "") for cell in cells.values()):
                yield f"{name}, row {number}", cells
    except UnicodeDecodeError:
        raise CharterError(f"Cannot read {name}: a column of text has bytes that are not UTF-8.") from None
    except (ArrowException, OSError, OverflowError, LookupError, TypeError, ValueError) as error:
        raise CharterError(f"Cannot read {name}: {error}") from None


def _plain(cell: Any, depth: int) -> Any:
    """Bytes that are not UTF-8 stay, since they do no harm in a column that is not read."""
    if isinstance(cell, str | int | float):
        return cell
    if isinstance(cell, list | dict) and depth >= MAX_DEPTH:
        raise BadRow(TOO_DEEP)
    if isinstance(cell, list):
        return [_plain(item, depth + 1) for item in cell]
    if isinstance(cell, dict):  # A struct has every row's keys, with a null under those that this row lacks.
        return {str(_plain(key, depth)): _plain(item, depth + 1) for key, item in cell.items() if item is not None}
    if isinstance(cell, bytes):
        with suppress(UnicodeDecodeError):
            return cell.decode()
    return str(cell) if isinstance(cell, date | time | timedelta | Decimal | UUID) else cell
