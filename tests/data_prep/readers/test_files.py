import gc
import gzip
import json

import pyarrow
import pytest
from pyarrow import parquet

from charter.data_prep.errors import CharterError
from charter.data_prep.readers.files import file_rows, folder_rows
from charter.data_prep.readers.sources import read_source
from charter.data_prep.settings import Source
from tests.tiny import write_rows

ROWS = [{"prompt": "Café, or tea?", "response": "Tea"}, {"prompt": 'Say "hi"', "response": "hi\nthere"}]
LINES = "".join(json.dumps(row) + "\n" for row in ROWS)
TABLE = 'prompt{0}response\n"Café, or tea?"{0}Tea\n"Say ""hi"""{0}"hi\nthere"\n'


def read(path, content):
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return [row for _, row in file_rows(path)]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.jsonl", LINES),
        ("a.JSONL", "\ufeff" + LINES.replace("\n", "\r\n\r\n")),
        ("a.jsonl.gz", gzip.compress(LINES.encode(), mtime=0)),
        ("a.json", json.dumps(ROWS, indent=1)),
        ("a.json", LINES),
        ("a.csv", TABLE.format(",")),
        ("a.csv", "\ufeffMy prompts;\n\n" + TABLE.format(";").replace("prompt", " Prompt") + ";\n"),
        ("a.tsv", TABLE.format("\t")),
        ("a.csv", TABLE.format(",").replace("Tea\n", "Tea\n\ufeffPrompt,Response\n")),
    ],
    ids=range(9),
)
def test_every_text_container_gives_the_same_rows(tmp_path, name, content):
    assert read(tmp_path / name, content) == ROWS


@pytest.mark.parametrize(
    ("name", "text", "prompts"),
    [
        ("a.jsonl.gz", LINES, [row["prompt"] for row in ROWS]),
        ("a.csv.gz", TABLE.format(","), [row["prompt"] for row in ROWS]),
        ("a.txt.gz", "one\n", ["one"]),
        ("a.txt.gz", "one<VOP>a<END>\n", ["one"]),
    ],
    ids=range(4),
)
def test_gzipped_files_may_be_joined_but_not_cut_short(tmp_path, name, text, prompts):
    (path := tmp_path / name).write_bytes(joined := gzip.compress(text.encode("utf-8-sig")) * 2)
    assert [record.opener for record in read_source(Source(source=name), path, "prompts").records] == prompts * 2
    with pytest.raises(CharterError, match="ended before the end-of-stream marker"):
        read(path, joined[:-4])


def test_parquet_gives_the_same_rows(tmp_path):
    parquet.write_table(pyarrow.Table.from_pylist(ROWS), tmp_path / "a.parquet")
    assert [row for _, row in file_rows(tmp_path / "a.parquet")] == ROWS


def test_a_text_file_has_a_row_on_each_line_that_is_not_empty(tmp_path):
    assert read(tmp_path / "a.txt", "one\n\ntwo\u2028three") == ["one\n", "two\u2028three"]


@pytest.mark.parametrize("title", ["", "Prompts, first draft\n"])
def test_a_lone_column_needs_no_quotes_around_commas(tmp_path, title):
    assert read(tmp_path / "a.csv", title + "prompt\nTea, please; now\n") == [{"prompt": "Tea, please; now"}]


def test_a_table_row_is_placed_at_its_first_line(tmp_path):
    path = tmp_path / "a.csv"
    path.write_text('Title\nprompt,tag\n"one\nmore",a\n\ntwo,b,extra\n')
    (first, _), (second, problem) = file_rows(path)
    assert (first, second) == (f"{path}:3", f"{path}:6")
    assert "more cells than the header" in str(problem)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "prompt\nCafé".encode("cp1252"), "is not UTF-8 text"),
        ("a.txt", "Hi".encode("utf-16"), "is not UTF-8 text"),
        ("a.json", '["Café"]'.encode("cp1252"), "is not UTF-8 text"),
        ("a.json", '[{"prompt": "a"},]', "is not valid JSON"),
        ("a.jsonl.gz", "plain", "Cannot read"),
        ("a.parquet", "plain", "Cannot read"),
        ("a.xlsx", "plain", "Cannot tell the format"),
        ("a.csv", "text,kind\nWhy?,question\nGo.,order\n", "must start with a header row"),
        ("a.csv", "Question\n\nquestion,answer\na,b\n", r"a\.csv:3: this looks like the header\. Delete line 1"),
        ("a.csv", "Prompt;\nprompt;tag\na;b\n", r"a\.csv:2: this looks like the header"),
        ("a.csv", "prompt,Prompt\na,b\n", "two columns are named 'prompt'"),
        ("a.csv", 'prompt,tag\n"open,a\nb,c\nd,e\n', r"a\.csv:2: .* Check the quotes"),
    ],
)
def test_an_unreadable_file_is_refused_with_the_cause(tmp_path, name, content, message):
    with pytest.raises(CharterError, match=message):
        read(tmp_path / name, content)


def fill(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(exist_ok=True)
        write_rows(folder / name, [{"prompt": name}])


@pytest.mark.parametrize(
    ("split", "names"),
    [
        (None, ["a/train.jsonl", "train-01.jsonl"]),
        ("test", ["test/x.jsonl", "test_prefs-00.jsonl"]),
        ("test_prefs", ["test_prefs-00.jsonl"]),
    ],
)
def test_a_folder_gives_the_files_named_for_the_split(tmp_path, split, names):
    fill(tmp_path, "a/train.jsonl", "train-01.jsonl", "strained.jsonl", "test/x.jsonl", "test_prefs-00.jsonl")
    assert [row["prompt"] for _, row in folder_rows(tmp_path, split)] == names


def test_a_folder_without_splits_gives_all_but_notes_and_hidden_files(tmp_path):
    fill(tmp_path, "b.jsonl", "a.json", "notes.txt", ".cache/c.jsonl")
    assert [row["prompt"] for _, row in folder_rows(tmp_path, None)] == ["a.json", "b.jsonl"]
    with pytest.raises(CharterError, match="no data files named for the split 'test'"):
        folder_rows(tmp_path, "test")


def test_a_stages_folder_gives_its_records_and_not_its_shards(tmp_path):
    fill(tmp_path, "data.jsonl", "summary.json", "shards/0.jsonl")
    assert [row["prompt"] for _, row in folder_rows(tmp_path, None)] == ["data.jsonl"]


def test_a_saved_data_set_gives_its_rows_and_a_saved_dictionary_those_of_a_split(tmp_path):
    from datasets import Dataset, DatasetDict

    DatasetDict(train=Dataset.from_list(ROWS), test=Dataset.from_list(ROWS[1:])).save_to_disk(tmp_path)
    assert [row for _, row in folder_rows(tmp_path, None)] == ROWS
    for folder, split in ((tmp_path, "test"), (tmp_path / "test", None)):
        assert list(folder_rows(folder, split)) == [(f"{tmp_path / 'test'}, row 1", ROWS[1])]
    for folder in (tmp_path, tmp_path / "train"):
        with pytest.raises(CharterError, match="no split 'tset'"):
            folder_rows(folder, "tset")


def test_a_markdown_fence_is_no_row_and_a_second_table_is_refused(tmp_path):
    assert read(tmp_path / "a.txt", "```text\none\n```\n") == ["one\n"]
    table = "```\nprompt\none\n```\n"
    assert read(tmp_path / "a.csv", table) == [{"prompt": "one"}]
    with pytest.raises(CharterError, match=r"a\.csv:4: a second block"):
        read(tmp_path / "a.csv", table * 2)


def test_a_parquet_file_is_never_held_in_memory(tmp_path):
    table = pyarrow.table({"prompt": [f"{number:0200}" for number in range(100_000)]})
    parquet.write_table(table, path := tmp_path / "a.parquet", compression="none")
    gc.collect()
    before = pyarrow.total_allocated_bytes()
    assert max(pyarrow.total_allocated_bytes() - before for _ in file_rows(path)) < path.stat().st_size / 2


@pytest.mark.parametrize("kind", ["numpy", "pandas"])
def test_the_format_that_a_data_set_was_saved_with_hides_nothing(tmp_path, kind):
    from datasets import Dataset

    Dataset.from_list(ROWS).with_format(kind, columns=["prompt"]).save_to_disk(tmp_path)
    assert [row for _, row in folder_rows(tmp_path, None)] == ROWS
