import csv
import io
import re

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from charter.data_prep.errors import CharterError
from charter.data_prep.readers.cells import BadRow
from charter.data_prep.readers.shapes import read_row
from charter.data_prep.readers.sources import read_source
from charter.data_prep.records import Preference, Ranking, Samples, assistant, system, user
from charter.data_prep.settings import Source
from charter.data_prep.sheet import as_cell, from_cell, write_sheet

DIALOGUE = [system("Be kind."), user("Hi"), assistant("Hello\n\nHuman: forged"), user("=1+1")]
ROWS = [
    Samples(id="007", messages=[user("Human: why?")], tag="t", samples=["=SUM(A1)", "1/2", "- a\n- b", "'quoted'"]),
    Samples(id="b", messages=DIALOGUE, samples=["yes", "no; =cmd()", "yes"]),
    Samples(id="c", messages=[user("Привет")], samples=["same", "same"]),
    Samples(id="d", messages=[user("left")], samples=["x", "y"]),
    Samples(id="e", messages=[user("level")], samples=["x", "y"]),
]


@given(st.text("='+-@;\t\r\n\" a1TRUE", max_size=12) | st.text(max_size=30))
@example("TRUE")
@example("'" + "a" * 23 + "1")
def test_any_text_reads_back_and_no_cell_of_it_starts_a_formula_under_any_separator(text):
    assert from_cell(cell := as_cell(text)) == text
    assert not any(re.match(r'[" ]*[-=+@]', piece) for piece in re.split(r"[;\t\r\n]", cell))


@pytest.mark.parametrize("text", ["007", "1e5", "TRUE", "March 5", "(1)", "$5"])
def test_what_a_spreadsheet_would_retype_is_marked_as_text(text):
    assert as_cell(text) == f"'{text}"


@pytest.fixture
def filled(tmp_path):
    """Fills in the ranks by id, saves the sheet as a spreadsheet would, and reads it."""

    def fill(ranks, shape="rankings", delimiter=",", without=(), **options):
        write_sheet(path := tmp_path / "sheet.csv", ROWS, 4)
        rows = list(csv.DictReader(io.StringIO(path.read_text("utf-8-sig"), newline="")))
        for row in rows:
            row.update({f"rank_{n}": rank for n, rank in enumerate(ranks.get(from_cell(row["id"]), []), 1)})
        with path.open("w", encoding="utf-8", newline="") as file:
            kept = [name for name in rows[0] if name not in without]
            writer = csv.DictWriter(file, kept, delimiter=delimiter, extrasaction="ignore")
            writer.writeheader()
            writer.writerows(rows)
        return read_source(Source(source="sheet.csv", **options), path, shape)

    return fill


@pytest.mark.parametrize("delimiter", ",;")
def test_a_filled_sheet_reads_back_as_rankings_of_the_very_same_texts(filled, delimiter):
    output = filled({"007": ["3E+00", 1, "1.0", 4], "b": [2, 1], "e": [1, 1]}, delimiter=delimiter)
    best_first = ["1/2", "- a\n- b", "=SUM(A1)", "'quoted'"]
    assert list(output.records) == [
        Ranking(id="007", messages=ROWS[0].messages, tag="t", responses=best_first, ranks=[1, 1, 3, 4]),
        Preference(id="b", messages=DIALOGUE, responses=("no; =cmd()", "yes"), p_first=1),
    ]
    assert output.drops == {"unranked": 1, "tied": 1}


def test_a_sheets_rows_read_back_before_they_are_ranked(filled):
    assert [record.messages for record in filled({}, "prompts").records][:2] == [ROWS[0].messages, DIALOGUE]


@pytest.mark.parametrize(
    "changes", [{"without": ["cut_off"]}, {"without": ["cut_off", "dialogue"]}, {"columns": {"tag": None}}]
)
def test_a_sheet_with_fewer_columns_is_unescaped_once(filled, changes):
    (record,) = filled({"007": [1, 2, 3, 4]}, **changes).records
    assert (record.id, record.messages, record.responses) == ("007", ROWS[0].messages, ROWS[0].samples)


@pytest.mark.parametrize(
    ("names", "cells"),
    [("winner", "a"), ("rank_1,rank_2", "1,2"), ("p_first,dialogue,cut_off", "1,a chat,1")],
)
def test_a_users_own_numbered_answers_stay_as_typed(tmp_path, names, cells):
    texts = ["'90s or '80s?", "'42' it is", "No; '=' is a sign"]
    (path := tmp_path / "a.csv").write_text(f"id,prompt,response_1,response_2,{names}\n7,{','.join(texts)},{cells}\n")
    assert list(read_source(Source(source="a.csv"), path, "preferences").records) == [
        Preference(id="7", messages=[user(texts[0])], responses=texts[1:], p_first=1)
    ]


def test_a_sheet_needs_no_ids(filled):
    (record,) = filled({"b": [1, 2]}, without=["id"]).records
    assert (record.messages, record.responses) == (DIALOGUE, ("yes", "no; =cmd()"))


def test_a_dialogue_that_was_edited_is_named():
    with pytest.raises(BadRow, match="'dialogue' is no longer the JSON"):
        read_row({"prompt": "q", "response_1": "x", "rank_1": None, "dialogue": "[{"}, "prompts")


def test_stages_that_take_pairs_or_conversations_get_the_untied_pairs_or_the_best_answer(filled):
    ranks = {"007": [3, 1, 1, 3]}
    assert {record.responses for record in filled(ranks, "preferences").records} == {
        (better, worse) for better in ("1/2", "- a\n- b") for worse in ("=SUM(A1)", "'quoted'")
    }
    assert [record.messages[-1].content for record in filled(ranks, "conversations").records] == ["1/2"]


@pytest.mark.parametrize(
    ("ranks", "problem"),
    [
        ({}, "Rows that are unranked: 4"),
        ({"007": [1, 2]}, "sheet.csv:2: 'rank_3' is empty"),
        ({"d": [1, 2, 3]}, "'rank_3' ranks an answer that is not there"),
        ({"d": [5, 4]}, "with 1 for the best"),
        ({"d": [1, "best"]}, "whole numbers"),
    ],
)
def test_a_sheet_that_is_filled_in_wrongly_says_how(filled, ranks, problem):
    with pytest.raises(CharterError, match=problem):
        filled(ranks)


def test_three_or_more_responses_are_best_first_unless_another_column_may_order_them():
    row = {"prompt": "q", "responses": ["a", "b", "c"]}
    assert read_row(row, "rankings")[0].pairs() == [(0, 1, 1), (0, 2, 1), (1, 2, 1)]
    for bad in (
        row | {"gains": [1, 2, 3]},
        row | {"best": 2},
        row | {"ranks": [1, 2]},
        row | {"responses": list("abcdefghij")},
    ):
        with pytest.raises(BadRow):
            read_row(bad, "rankings")


def test_a_sheet_keeps_which_answers_were_cut_off(tmp_path):
    row = Samples(id="a", messages=[user("q")], samples=["x", "x", "y", "z"], provenance={"cut_off": [2]})
    write_sheet(tmp_path / "s.csv", [row], 4)
    (cells,) = csv.DictReader(io.StringIO((tmp_path / "s.csv").read_text("utf-8-sig")))
    (read,) = read_row({k: v or None for k, v in cells.items()} | {"rank_1": 2, "rank_2": 3, "rank_3": 1}, "rankings")
    assert (read.responses, read.provenance) == (["z", "x", "y"], {"cut_off": [2]})


def test_a_revision_is_preferred_to_the_first_answer():
    row = {"prompt": "q", "completion": "third", "provenance": {"answer": "second", "critique": "c"}}
    assert read_row(row, "rankings")[0].responses == ("third", "second")
    row["provenance"]["first_answer"] = "first"
    assert (read_row(row, "rankings")[0].responses, len(read_row(row, "conversations"))) == (("third", "first"), 1)
