import json
from datetime import date
from decimal import Decimal
from functools import reduce

import pyarrow
import pytest
from datasets import Audio, Dataset, DatasetInfo, Features, Json, List, Value
from pyarrow import parquet

from charter.data_prep.errors import CharterError
from charter.data_prep.readers.sources import read_source
from charter.data_prep.settings import Source

EXCHANGE = {"prompt": ["q"], "response": ["a"]}
MAP = pyarrow.map_(pyarrow.string(), pyarrow.string())


def records(path, shape="conversations", **options):
    """As a stage writes them."""
    return [json.loads(r.to_line()) for r in read_source(Source(source=path.name, **options), path, shape).records]


def texts(record):
    return [message["content"] for message in record["messages"]]


@pytest.fixture
def in_parquet(tmp_path):
    def write(columns):
        parquet.write_table(pyarrow.table(columns), path := tmp_path / "a.parquet")
        return path

    return write


@pytest.fixture(params=["parquet", "folder"])
def saved(request, tmp_path, in_parquet):
    def in_folder(columns):
        Dataset(pyarrow.table(columns), fingerprint="any").save_to_disk(path := tmp_path / "a")
        return path

    return in_parquet if request.param == "parquet" else in_folder


@pytest.mark.parametrize(
    ("column", "text"),
    [
        (["é".encode()], "é"),
        ([date(2020, 1, 2)], "2020-01-02"),
        ([Decimal("4.50")], "4.50"),
        (pyarrow.array(["007"], pyarrow.large_string()), "007"),
        (pyarrow.array(["NA"]).dictionary_encode(), "NA"),
    ],
)
def test_a_typed_cell_is_its_text_wherever_it_stands(saved, column, text):
    nested = pyarrow.StructArray.from_arrays([column], ["note"])
    (record,) = records(saved({"ID": column, " Prompt ": column, "response": column, "provenance": nested}))
    assert (record["id"], texts(record), record["provenance"]) == (text, [text, text], {"note": text})


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"provenance": [{"notes": [b"\xff"]}]}, "row 1: 'provenance' has bytes that are not UTF-8"),
        ({"response": [b"\xff"]}, "row 1: expected text, found bytes that are not UTF-8"),
        ({"label": [Decimal("0.00")]}, "marks this answer as bad"),
        ({"label": [b"false"]}, "marks this answer as bad"),
        ({"Prompt": ["other"]}, "two columns are named 'prompt'"),
        ({"note": pyarrow.array([b"\xff"]).view(pyarrow.string())}, "Cannot read .*: a column of text has bytes"),
        ({"note": pyarrow.array([2**62], pyarrow.timestamp("us"))}, "Cannot read .*: date value out of range"),
    ],
)
def test_a_cell_that_cannot_be_read_is_refused_with_the_cause(saved, columns, message):
    with pytest.raises(CharterError, match=message):
        records(saved(EXCHANGE | columns))


def test_bytes_do_no_harm_in_a_column_that_is_not_read(saved):
    path = saved(EXCHANGE | {"provenance": [{"hash": b"\xff"}], "image": [b"\xff"]})
    assert list(map(texts, records(path, columns={"provenance": None}))) == [["q", "a"]]


def test_a_row_does_not_gain_the_keys_of_other_rows(saved):
    origins = [{"cut_off": [0]}, {"model": "m"}]
    path = saved({"prompt": ["q", "r"], "response": ["a", "b"], "provenance": origins})
    assert [record["provenance"] for record in records(path)] == origins


def test_empty_rows_make_no_difference(saved):
    path = saved({"prompt": [None, "q", ""], "response": [None, "a", None]})
    assert list(map(texts, records(path))) == [["q", "a"]]


def test_a_map_is_an_object(in_parquet):
    messages = pyarrow.array([[[("role", "user"), ("content", "q")]]], pyarrow.list_(MAP))
    origin = pyarrow.array([[(1, float("nan"))]], pyarrow.map_(pyarrow.int8(), pyarrow.float32()))
    (record,) = records(in_parquet({"messages": messages, "provenance": origin}), "prompts")
    assert (texts(record), record["provenance"]) == (["q"], {"1": None})
    with pytest.raises(CharterError, match=r"Cannot read .*duplicate key"):
        records(in_parquet(EXCHANGE | {"provenance": pyarrow.array([[("a", "b"), ("a", "c")]], MAP)}))


def test_a_cell_that_is_nested_too_deep_makes_a_bad_row(tmp_path):
    deep = reduce(lambda inner, _: {"a": inner}, range(100), 1)
    features = Features(prompt=Value("string"), provenance=Json())
    Dataset.from_list([{"prompt": "q", "provenance": deep}], features).save_to_disk(tmp_path)
    with pytest.raises(CharterError, match="row 1: lists and objects are nested deeper"):
        records(tmp_path, "prompts")


def test_a_saved_data_sets_json_is_decoded_and_its_sound_is_not(tmp_path):
    features = Features(messages=List(Json()), sound=Audio())
    row = {"messages": [json.dumps({"role": "user", "content": "q"})], "sound": {"bytes": b"\xff", "path": None}}
    table = pyarrow.Table.from_pylist([row]).cast(features.arrow_schema)
    Dataset(table, DatasetInfo(features=features), fingerprint="any").save_to_disk(tmp_path)
    assert list(map(texts, records(tmp_path, "prompts"))) == [["q"]]


@pytest.mark.parametrize(("kept", "message"), [(0, "size is 0 bytes"), (-20, "the file is corrupted")])
def test_a_parquet_file_that_is_cut_short_is_refused(in_parquet, kept, message):
    path = in_parquet(EXCHANGE)
    path.write_bytes(path.read_bytes()[:kept])
    with pytest.raises(CharterError, match=rf"a\.parquet: .*{message}"):
        records(path)
