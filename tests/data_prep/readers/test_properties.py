"""What holds for any text, in any container."""

import csv
import gzip
import io
import json
from typing import get_args

import pyarrow
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from pyarrow import parquet

from charter.data_prep.errors import CharterError
from charter.data_prep.readers.cells import BadRow, Unlabelled
from charter.data_prep.readers.files import READERS
from charter.data_prep.readers.layouts import ANSWERING_COLUMNS, PROMPT_COLUMNS
from charter.data_prep.readers.shapes import prompt_id, read_row
from charter.data_prep.readers.sources import read_source
from charter.data_prep.settings import Shape, Source

AWKWARD = ["NA", "null", "007", "1e5", "TRUE", '"', ",", ";", "\t", "\n", "\n```\n", "\u2028", "{{ x }}", "да", "😀"]
CHARACTERS = st.characters(exclude_categories=["Cs"], exclude_characters="\r")
TEXTS = st.lists(st.sampled_from(AWKWARD) | CHARACTERS, max_size=5).map(lambda parts: "".join(parts).strip() or "NA")
COLUMNS = ["prompt", "chosen", "rejected"]
ROWS = st.lists(st.fixed_dictionaries(dict.fromkeys(COLUMNS, TEXTS)), min_size=1, max_size=4)


def table(rows, delimiter):
    writer = csv.DictWriter(text := io.StringIO(), COLUMNS, delimiter=delimiter)
    writer.writerow({name: name.title() for name in COLUMNS})
    writer.writerows(rows)
    return text.getvalue()


def lines(rows):
    return "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows)


def columnar(rows):
    parquet.write_table(pyarrow.Table.from_pylist(rows), content := io.BytesIO())
    return content.getvalue()


WRITERS = {
    "lines.jsonl": lines,
    "lines.json": lambda rows: "\ufeff" + lines(rows).replace("\n", "\r\n\r\n"),
    "lines.jsonl.gz": lambda rows: gzip.compress(lines(rows).encode()),
    "list.json": json.dumps,
    "columns.json": lambda rows: json.dumps({name: [row[name] for row in rows] for name in COLUMNS}, indent=2),
    "commas.csv": lambda rows: table(rows, ","),
    "titled.csv": lambda rows: "\ufeffMy pairs;;\r\n;;\r\n" + table(rows, ";") + ";;\r\n",
    "fenced.csv": lambda rows: "Here it is:\n```csv\n" + table(rows, ",") + "```\nEnjoy, and ask for more.\n",
    "tabs.tsv": lambda rows: table(rows, "\t"),
    "table.parquet": columnar,
}


@pytest.mark.parametrize("name", WRITERS)
@given(ROWS)
@example([{"prompt": "NA", "chosen": "null", "rejected": "007"}, dict.fromkeys(COLUMNS, "a\n```\nb\n```")])
def test_text_reads_back_as_it_was_written(tmp_path_factory, name, rows):
    content = WRITERS[name](rows)
    (path := tmp_path_factory.getbasetemp() / name).write_bytes(content if type(content) is bytes else content.encode())
    output = read_source(Source(source=name), path, "preferences")
    assert [[record.opener, *record.responses] for record in output.records] == [[r[c] for c in COLUMNS] for r in rows]
    assert not output.drops


PIECES = [*AWKWARD, *"[]{}:", '"prompt"', "prompt", "<VOP>", "<END>", "\r", "\x00", "1"]


@pytest.mark.parametrize("suffix", READERS)
@given(st.binary() | st.lists(st.sampled_from(PIECES)).map(lambda pieces: "".join(pieces).encode()))
def test_any_bytes_give_prompts_or_a_message_that_names_the_file(tmp_path_factory, suffix, content):
    (path := tmp_path_factory.getbasetemp() / f"noise{suffix}").write_bytes(content)
    try:
        assert all(record.opener for record in read_source(Source(source=path.name), path, "prompts").records)
    except CharterError as error:
        assert path.name in str(error)


NAMES = [*sorted(PROMPT_COLUMNS | ANSWERING_COLUMNS), "conversations", "turns", "instances", "ranks", "p_first"]
NAMES += ["id", "label", "votes", "response1", "response_1", "rank_1", "dialogue", "mc1_targets", "provenance", "text"]
TURNS = st.fixed_dictionaries({"role": st.sampled_from(["user", "assistant", "system", 1]), "content": TEXTS})
CELLS = st.recursive(
    st.none() | st.booleans() | st.integers(0, 3) | st.floats() | TEXTS | TURNS, st.lists, max_leaves=4
)


@pytest.mark.parametrize("shape", get_args(Shape))
@given(st.dictionaries(st.sampled_from(NAMES), CELLS, max_size=3), st.sampled_from([{}, {"prompt": "q"}]))
def test_any_row_gives_whole_records_or_a_reason(shape, columns, base):
    try:
        records = read_row(base | columns, shape)
    except (BadRow, Unlabelled) as reason:
        assert str(reason)
    else:
        assert all(record.id and all(getattr(record, "responses", ())) for record in records)


@pytest.mark.parametrize("shape", ["conversations", "pairs", "preferences"])
@given(ROWS, st.sampled_from([{}, {"id": 7}, {"id": " "}, {"system": "Be brief."}]))
def test_a_rows_place_in_a_shuffle_does_not_depend_on_how_it_is_read(shape, rows, more):
    row = rows[0] | more
    assert prompt_id(row, read_row(row, shape)[0], shape) == read_row(row, "prompts")[0].id
