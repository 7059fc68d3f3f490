import json
import tracemalloc
from unittest.mock import patch

import pandas
import pytest
from hypothesis import given
from hypothesis import strategies as st

from charter.data_prep.errors import CharterError
from charter.data_prep.readers import json_rows
from charter.data_prep.readers.files import Sought, file_rows
from charter.data_prep.readers.sources import read_source
from charter.data_prep.settings import Source

ROWS = [{"prompt": "a", "response": "x"}, {"prompt": "b", "response": "y"}]
TURN = {"role": "user", "content": "a"}
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text(max_size=60),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner, max_size=3),
    max_leaves=8,
)


def read(tmp_path, content, split=None):
    (path := tmp_path / "a.json").write_text(content if isinstance(content, str) else json.dumps(content))
    return [row for _, row in file_rows(path, Sought(split=split))]


@given(st.lists(VALUES), st.sampled_from([None, 0, "\t"]), st.booleans(), st.integers(1, 50))
def test_a_list_reads_as_json_does_wherever_its_chunks_end(tmp_path_factory, items, indent, escaped, chunk):
    path = tmp_path_factory.getbasetemp() / "chunks.json"
    path.write_text(json.dumps(items, indent=indent, ensure_ascii=escaped), "utf-8")
    with patch.object(json_rows, "_CHUNK", chunk):
        assert [row for _, row in file_rows(path)] == items


@given(st.data())
def test_a_list_that_is_cut_short_is_always_refused(tmp_path_factory, data):
    text = json.dumps(ROWS, indent=1)
    with pytest.raises(CharterError, match="not valid JSON at line"):
        read(tmp_path_factory.getbasetemp(), text[: data.draw(st.integers(0, len(text) - 1))])


@pytest.mark.parametrize(
    ("content", "split"),
    [
        ({"prompt": ["a", "b"], "response": ["x", "y"]}, None),
        ({"prompt": {"0": "a", "1": "b"}, "response": {"1": "y", "0": "x"}}, None),
        ({"version": 2, "data": ROWS}, None),
        ({"test": [], "dev": ["c"], "train": ROWS}, None),
        ({"train": ["c"], "test": ROWS}, "test"),
        ({"instruction": "Answer these.", "data": ROWS}, "data"),
    ],
)
def test_an_object_of_lists_holds_columns_or_rows(tmp_path, content, split):
    assert read(tmp_path, content, split) == ROWS


@pytest.mark.parametrize(
    "row",
    [
        {"prompt": "a", "responses": ["x", "y"]},
        {"messages": [TURN], "samples": ["x"]},
        {"conversations": [{"from": "human", "value": "a"}]},
        {"turns": ["a", "b"]},
        {"prompt": "a", "completion": [TURN]},
        {"instruction": "a", "instances": [{"input": "", "output": "x"}]},
    ],
)
def test_an_object_that_is_one_row_stays_one(tmp_path, row):
    assert read(tmp_path, row) == [row]


@pytest.mark.parametrize(
    ("content", "split", "message"),
    [
        ({"prompt": ["a", "b"], "response": ["x"]}, None, "'prompt' has 2, 'response' has 1"),
        ({"harmful": ["a"], "safe": ["b"]}, None, r"split=harmful.*columns\.prompt=harmful"),
        ({"instruction": "Answer these.", "items": ROWS}, None, "a row's 'instruction', .* add split=items"),
        ({"instruction": "Answer these.", "questions": ["a", "b"]}, None, "add split=questions"),
        ({"train": ["a"]}, "trian", "Did you mean 'train'"),
        ('```json\n["a"]\n```\n["b"]', None, "line 4: Expecting the file's end"),
        (ROWS, "test", "has none"),
        ('{"train": ["a"],\n"train": ["b"]}', None, r"a\.json:2: 'train' is given twice"),
        ('["a",\n"b"]\n["c"]', None, "line 3: Expecting the file's end"),
        ('["a",\n{"prompt":\n b}]', None, "line 3: Expecting value"),
    ],
)
def test_an_object_or_list_that_is_unclear_is_refused(tmp_path, content, split, message):
    with pytest.raises(CharterError, match=message):
        read(tmp_path, content, split)


def conversations(tmp_path, text, **columns):
    (path := tmp_path / "a.json").write_text(text)
    return [r.texts for r in read_source(Source(source="a.json", columns=columns), path, "conversations").records]


@pytest.mark.parametrize("index", [[5, 2], ["first", "second"]])
@pytest.mark.parametrize("column", ["prompt", "frage"])
@pytest.mark.parametrize(
    "layout",
    [
        *({"orient": orient} for orient in ("split", "index", "columns", "table", "records")),
        {"orient": "split", "index": False},
        {"orient": "records", "lines": True},
    ],
    ids=str,
)
def test_every_layout_of_pandas_that_names_its_columns_gives_the_same_rows(tmp_path, layout, column, index):
    text = pandas.DataFrame({column: ["a", "b"], "response": ["x", "y"]}, index).to_json(**layout)
    assert conversations(tmp_path, text, **({} if column == "prompt" else {"prompt": column})) == [
        ["a", "x"],
        ["b", "y"],
    ]


def test_a_series_of_pandas_has_a_row_for_each_key(tmp_path):
    assert read(tmp_path, pandas.Series(["a", "b"]).to_json()) == ["a", "b"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ([["a", "x"]], "no column names, which pandas keeps with orient='records'"),
        ({"0": {"frage": "a"}}, "row 0: no prompt .* has only: frage"),
        ({"columns": ["prompt", "response"], "index": [], "data": []}, "holds no conversations"),
        ({"columns": ["prompt", "response"], "data": [["a"]]}, "row 1: 'columns' has 2 names, and this row has 1 cell"),
        ({"columns": ["prompt", "prompt"], "data": [["a", "b"]]}, "two columns are named 'prompt'"),
    ],
)
def test_a_table_of_pandas_that_cannot_be_read_says_why(tmp_path, content, message):
    with pytest.raises(CharterError, match=message):
        conversations(tmp_path, json.dumps(content))


def test_an_item_is_placed_at_its_line(tmp_path):
    (path := tmp_path / "a.json").write_text(json.dumps(ROWS, indent=1))
    assert [place for place, _ in file_rows(path)] == [f"{path}:2, row 1", f"{path}:6, row 2"]


@pytest.mark.parametrize("layout", [list, lambda prompts: {"prompt": prompts}, lambda prompts: {"rows": prompts}])
def test_a_file_is_never_held_in_memory(tmp_path, layout):
    (path := tmp_path / "a.json").write_text(json.dumps(layout(["word " * 1000] * 2000)))
    tracemalloc.start()
    count = sum(1 for _ in file_rows(path))
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert count == 2000 and peak < path.stat().st_size / 10


@pytest.mark.parametrize(
    "text", [json.dumps(ROWS, indent=1), json.dumps({"data": ROWS}), "\n".join(map(json.dumps, ROWS))]
)
def test_a_markdown_fence_makes_no_difference(tmp_path, text):
    assert read(tmp_path, f"\n```json\n{text}\n```\n") == ROWS
