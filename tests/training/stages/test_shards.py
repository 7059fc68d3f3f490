from collections import Counter

import pytest

from charter.data_prep.records import Output, Record
from charter.data_prep.settings import GenerateSettings
from tests.fakes import prompts


def test_a_missing_shard_is_an_error_when_joining_and_is_redone_on_resuming(shards, tmp_path):
    settings, done = GenerateSettings(model="m", data="d", shard_size=1), []

    def job(records, _):
        done.extend(record.id for record in records)
        return Output(records, counts=Counter(kept=1))

    (first := shards(settings)).write_data(job, prompts(*"abc"), {})
    (tmp_path / "stage/shards/1.json").unlink()
    with pytest.raises(FileNotFoundError):
        first.records("", Record)
    assert shards(settings).write_data(job, prompts(*"abc"), {}).counts["kept"] == 3
    assert done == ["p0", "p1", "p2", "p1"]
