"""Reading what W&B's client wrote offline."""

from wandb.proto.wandb_internal_pb2 import Record


def offline_runs(folder):
    """Each offline run in a run folder, with the keys of each line of its history."""
    for path in folder.glob("wandb/offline-run-*/*.wandb"):
        records = list(_records(path))
        run = next(record.run for record in records if record.HasField("run"))
        lines = [record.history for record in records if record.HasField("history")]
        yield run, [{item.key or item.nested_key[0] for item in line.item} for line in lines]


def _records(path):
    """An offline run's log: blocks of 32 KB, where each piece of a record follows a checksum, a length and a type."""
    log, start, pieces = path.read_bytes(), 7, b""
    while start < len(log):
        if (left := -start % 32768) < 7:
            start += left
        length, kind = int.from_bytes(log[start + 4 : start + 6], "little"), log[start + 6]
        pieces, start = pieces + log[start + 7 : start + 7 + length], start + 7 + length
        if kind in (1, 4):  # A whole record, or the last piece of one.
            yield Record.FromString(pieces)
            pieces = b""
