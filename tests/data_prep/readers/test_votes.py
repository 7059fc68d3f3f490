import pytest
from pydantic import ValidationError

from charter.data_prep.errors import CharterError
from charter.data_prep.readers.cells import BadRow
from charter.data_prep.readers.shapes import read_row
from charter.data_prep.readers.sources import read_source
from charter.data_prep.settings import Labels, Source
from tests.tiny import write_rows

PAIR = {"instruction": "Add.", "input": "2, 2", "response1": "4", "response2": "5"}
ONE_TWO = {"first": 1, "second": 2, "tie": 0}


def read(tmp_path, rows, shape="preferences", **keys):
    return read_source(Source(source="votes", **keys), write_rows(tmp_path / "votes.jsonl", rows), shape)


@pytest.mark.parametrize(
    ("columns", "labels", "p_first"),
    [
        ({"winner": "model_a"}, None, 1),
        ({"Label": " Response B"}, None, 0),
        ({"winner": "tie (bothbad)"}, None, 0.5),
        ({"votes": ["a", "a", "b", "tie"]}, None, 0.625),
        ({"label": 1}, {"first": 1, "second": 2}, 1),
        ({"label": 1}, {"first": 0, "second": 1}, 0),
        ({"vote_1": "1e+00", "vote_2": float("nan")}, ONE_TWO, 1),
        ({"label": "2,0"}, ONE_TWO, 0),
        ({"label": "FALSE"}, {"first": True, "second": False}, 0),
        ({"label": "b"}, {"first": "B", "second": "A"}, 1),
        ({"annotator1": 1, "annotator2": 0, "annotator3": 2, "annotator4": 1.0, "annotator5": None}, ONE_TWO, 0.625),
    ],
)
def test_p_first_is_the_first_answers_share_of_the_votes(columns, labels, p_first):
    (record,) = read_row(PAIR | columns, "preferences", labels and Labels(**labels))
    assert (record.opener, record.responses, record.p_first) == ("Add.\n\n2, 2", ("4", "5"), p_first)


def test_answers_that_are_numbered_from_zero_keep_their_order():
    row = {"prompt": "q", "response_1": "y", "response_0": "x", "better_response_id": 1}
    (record,) = read_row(row, "preferences", Labels(first=0, second=1))
    assert (record.responses, record.p_first) == (("x", "y"), 0)


@pytest.mark.parametrize(
    ("values", "offers"),
    [
        ([1, 2, 0], ["labels.first=1 labels.second=2 labels.tie=0", "labels.first=0 labels.second=1 labels.tie=2"]),
        ([0, 1], ["labels.first=0 labels.second=1\n", "labels.first=1 labels.second=0\n"]),
        ([True, False], ["labels.first=true labels.second=false", "labels.first=false labels.second=true"]),
        (["old", "new"], ["labels.first=old labels.second=new", "labels.first=new labels.second=old"]),
        ([0.1, 0.7, 0.9], ["columns.p_first=NAME"]),
    ],
)
def test_an_ambiguous_label_is_never_guessed_and_the_message_shows_what_to_type(tmp_path, values, offers):
    with pytest.raises(CharterError, match=r"votes\.jsonl:1: 'label' is") as error:
        read(tmp_path, [PAIR | {"label": value} for value in values])
    assert [offer for offer in offers if offer not in str(error.value)] == []


def test_a_label_that_was_left_out_of_the_statement_is_asked_for(tmp_path):
    with pytest.raises(CharterError, match=r"add labels\.tie=0"):
        read(tmp_path, [PAIR | {"label": 1}, PAIR | {"label": 0}], labels={"first": 1, "second": 2})


def test_a_label_has_one_meaning():
    with pytest.raises(ValidationError, match="listed twice"):
        Labels(first=1, second=[2, 1])


def test_of_two_label_columns_the_user_picks_one(tmp_path):
    row = PAIR | {"winner": "a", "label": "b"}
    with pytest.raises(BadRow, match=r"columns\.label=winner"):
        read_row(row, "preferences")
    assert read(tmp_path, [row], columns={"label": "winner"}).records[0].p_first == 1


def test_labels_need_no_meaning_where_they_are_not_used(tmp_path):
    assert read(tmp_path, [PAIR | {"label": 1}], "pairs").records[0].responses == ("4", "5")
    assert read(tmp_path, [PAIR | {"label": 1, "response1": True}], "prompts").records[0].opener == "Add.\n\n2, 2"


def test_a_conversation_takes_the_winner_and_ties_and_empty_answers_are_counted(tmp_path):
    rows = [PAIR | {"label": 2}, PAIR | {"label": 0}, PAIR | {"label": 2, "response1": ""}]
    rows.append({"prompt": "As a table gives an empty cell", "response_b": "5", "label": 2})
    output = read(tmp_path, rows, "conversations", labels=ONE_TWO)
    assert ([record.texts[-1] for record in output.records], output.drops) == (["5"], {"tied": 1, "empty_answer": 2})


def test_chosen_and_rejected_that_name_answers_are_not_taken_for_them(tmp_path):
    row = PAIR | {"chosen": "B", "rejected": "A"}
    with pytest.raises(CharterError, match=r"columns\.label=chosen"):
        read(tmp_path, [row])
    (record,) = read(tmp_path, [row], columns={"label": "chosen"}).records
    assert (record.responses, record.p_first) == (("4", "5"), 0)
    assert read(tmp_path, [PAIR | {"chosen": "5", "rejected": "4"}]).records[0].responses == ("5", "4")


def test_numbered_answers_that_are_no_sheets_read_as_lettered_ones_do():
    row = {"prompt": "Human: Hi\n\nAssistant:", "winner": "a"}
    (numbered,) = read_row(row | {"response_1": "'42' it is", "response_2": "No."}, "preferences")
    assert [numbered] == read_row(row | {"response_a": "'42' it is", "response_b": "No."}, "preferences")


@pytest.mark.parametrize("shape", ["preferences", "conversations"])
@pytest.mark.parametrize("empty", [None, "", " ", float("nan")])
@pytest.mark.parametrize(
    ("name", "vote", "columns"),
    [
        ("Winner", "a", {}),
        ("annotator1", "a", {}),
        ("p_first", 1, {}),
        ("verdict", "a", {"label": "verdict"}),
        ("share", 1, {"p_first": "share"}),
    ],
)
def test_a_row_that_nobody_labelled_is_counted_and_is_no_bad_row(tmp_path, shape, empty, name, vote, columns):
    output = read(tmp_path, [PAIR | {name: vote}, PAIR | {name: empty}], shape, columns=columns)
    assert (len(output.records), output.drops) == (1, {"unlabelled": 1})


def test_an_empty_column_is_no_rival_to_the_label():
    assert read_row(PAIR | {"winner": "b", "label": None, "p_first": None}, "preferences")[0].p_first == 0
