import pytest
from pydantic import ValidationError

from charter.data_prep.errors import CharterError
from charter.data_prep.readers.sources import read_source
from charter.data_prep.settings import Source
from tests.tiny import write_rows

SCENE = "Human: q\n\nAssistant:"
TALK = [{"role": "user", "content": "q"}, {"role": "assistant", "content": "old"}]


def read(path, shape, **columns):
    return read_source(Source(source=path.name, columns=columns), path, shape).records


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", "Titel\nMeine Frage;Gut;Schlecht\nq;yes;no\n"),
        ("a.jsonl", '{"meine_frage": "q", "gut": "yes", "schlecht": "no", "prompt": "other", "output": "other"}'),
        ("a.json", '{"Meine Frage": ["q"], "Gut": ["yes"], "Schlecht": ["no"]}'),
    ],
)
def test_mapped_columns_give_the_records_of_the_usual_ones(tmp_path, name, content):
    (tmp_path / name).write_text(content)
    usual = write_rows(tmp_path / "usual.jsonl", [{"prompt": "q", "chosen": "yes", "rejected": "no"}])
    mapped = read(tmp_path / name, "preferences", prompt="Meine Frage", chosen="gut", rejected="SCHLECHT")
    assert mapped == read(usual, "preferences")


@pytest.mark.parametrize(
    ("row", "columns", "texts"),
    [
        ({"prompt": "q", "completion": "old", "better": "new"}, {"response": "better"}, ["q", "new"]),
        ({"messages": TALK, "ask": "new q", "output": "a"}, {"prompt": "ask"}, ["new q", "a"]),
        ({"prompt": "q", "chosen": "x", "rejected": "y"}, {"chosen": "rejected", "rejected": "chosen"}, ["q", "y"]),
        ({"question": "q", "context": "c", "answer": "a"}, {"prompt": ["context", "question"]}, ["c\n\nq", "a"]),
        ({"question": "q", "context": "c", "answer": "a"}, {"context": None}, ["q", "a"]),
        ({"question": "q", "system_prompt": "s", "answer": "a"}, {"system": "system_prompt"}, ["s", "q", "a"]),
        ({"prompt": "q", "system_prompt": "old", "rules": "s", "answer": "a"}, {"system": "rules"}, ["s", "q", "a"]),
        ({"conversations": TALK, "ask": "new q", "output": "a"}, {"prompt": "ask"}, ["new q", "a"]),
        ({"x": TALK, "y": TALK, "winner": "a"}, {"response_a": "x", "response_b": "y"}, ["q", "old"]),
        ({"prompt": SCENE, "answer": "a"}, {"question": "prompt"}, [SCENE, "a"]),
        ({"instruction": SCENE, "answer": "a"}, {"prompt": "instruction"}, ["q", "a"]),
        ({"prompt": "q", "x": "3", "y": "1", "z": "2"}, {"responses": ["y", "z", "x"]}, ["q", "1"]),
    ],
)
def test_what_the_user_names_is_what_is_read(tmp_path, row, columns, texts):
    assert read(write_rows(tmp_path / "a.jsonl", [row]), "conversations", **columns)[0].texts == texts


def test_a_named_answer_never_gives_way_to_one_in_the_messages(tmp_path):
    with pytest.raises(CharterError, match="runs on into an answer"):
        read(write_rows(tmp_path / "a.jsonl", [{"messages": TALK, "new": "a"}]), "conversations", response="new")


def test_a_column_that_no_row_has_is_an_error_even_if_it_is_optional(tmp_path):
    with pytest.raises(CharterError, match=r"names 'categroy', which no row has\. Did you mean 'category'"):
        read(write_rows(tmp_path / "a.jsonl", [{"prompt": "q", "category": "c"}]), "prompts", tag="categroy")


def test_a_mapping_that_is_the_wrong_way_round_is_refused():
    with pytest.raises(ValidationError, match="Charter's name first, and 'frage' is none"):
        Source(source="a", columns={"frage": "prompt"})


def test_sources_that_differ_only_in_their_columns_are_different_keys():
    assert len({Source(source="a", columns={"prompt": name}) for name in "xyx"}) == 2


@pytest.mark.parametrize(
    ("row", "columns", "warned"),
    [
        ({"Turns": ["q", "And then?"]}, {}, ["Turns"]),
        ({"instruction": "q", "instances": [{"input": "", "output": "a"}] * 2}, {}, ["instances"]),
        ({"turns": ["q"]}, {}, []),
        ({"prompt": "q", "turns": ["a", "b"]}, {"turns": None}, []),
        ({"turns": TALK}, {"messages": "turns"}, []),
    ],
)
def test_later_turns_and_instances_are_warned_of_once(tmp_path, caplog, row, columns, warned):
    records = read(write_rows(tmp_path / "a.jsonl", [row] * 3), "prompts", **columns)
    assert [record.texts for record in records] == [["q"]] * 3
    assert caplog.messages == [f"Rows have several '{n}'. Those after a row's first are left out." for n in warned]
