import json
import re

import pytest

from charter.data_prep.errors import CharterError
from charter.data_prep.readers.cells import BadRow
from charter.data_prep.readers.shapes import read_row
from charter.data_prep.readers.sources import read_source
from charter.launch.commands.data import parse_source
from tests.tiny import write_rows

TALK = [{"role": "user", "content": "Why?"}, {"role": "assistant", "content": "So."}]
SHAREGPT = [{"from": "human", "value": "Why?"}, {"from": "gpt", "value": "So."}]
THREE = {"prompt": "Why?", "responses": ["a", "b", "c"]}


@pytest.mark.parametrize(
    ("row", "lost", "texts"),
    [
        ({"Instruction": "Be brief.", "Question": "Why?"}, "question", ["Be brief.\n\nWhy?"]),
        ({"prompt": "Why?", "instruction": "Be brief."}, "instruction", ["Be brief.\n\nWhy?"]),
        ({"prompt": "Read this.", "question": "Why?"}, "question", ["Read this.\n\nWhy?"]),
        ({"instruction": "Read.", "question": "Why?", "input": "A text."}, "question", ["Read.\n\nWhy?\n\nA text."]),
        ({"instruction": "Sum it up.", "context": "A text."}, "context", ["Sum it up.\n\nA text."]),
        ({"prompt": "Add.", "input": "2, 2"}, "input", ["Add.\n\n2, 2"]),
        ({"input": "Why?", "chosen": "So.", "rejected": "No."}, "input", ["Why?"]),
        ({"instruction": "Be brief.", "conversations": SHAREGPT}, "conversations", ["Be brief.", "Why?"]),
        ({"instruction": "Be brief.", "messages": TALK}, "instruction", ["Be brief.", "Why?"]),
        ({"system": "S", "instruction": "I", "messages": TALK}, "instruction", ["S\n\nI", "Why?"]),
        ({"system_prompt": "S", "prompt": "I", "conversations": SHAREGPT}, "conversations", ["S\n\nI", "Why?"]),
    ],
)
def test_a_part_of_the_prompt_is_never_left_out_and_what_is_offered_keeps_it(tmp_path, row, lost, texts):
    path = write_rows(tmp_path / "a.jsonl", [row])
    with pytest.raises(CharterError, match=f"'{lost}' would be left out") as error:
        read_source(parse_source(path.name, []), path, "prompts")
    *keeping, dropping = re.findall(r"columns\.\w+=(?:\[.*?\]|\w+)", str(error.value))
    assert read_source(parse_source(path.name, keeping), path, "prompts").records[0].texts == texts
    assert dropping == f"columns.{lost}=null"


@pytest.mark.parametrize(
    ("row", "texts"),
    [
        ({"prompt": "A summary", "messages": TALK}, ["Why?"]),
        ({"question": "Why?", "messages": TALK}, ["Why?"]),
        ({"instruction": "Why?", "question": " "}, ["Why?"]),
        ({"instruction": "Why?", "conversations": SHAREGPT}, ["Why?"]),
        ({"prompt": "Task: Add\nup. 2, 2", "instruction": "Add up.", "input": "2, 2"}, ["Task: Add\nup. 2, 2"]),
    ],
)
def test_a_column_may_repeat_what_the_prompt_has(row, texts):
    assert read_row(row, "prompts")[0].texts == texts


@pytest.mark.parametrize(
    ("shape", "row", "reason"),
    [
        ("prompts", {"instruction": "Why?", "history": [["Hi", "Hello"]]}, "'history' would be left out"),
        ("prompts", {"prompt": "Task: Add.", "instruction": "Add.", "input": "2, 2"}, "'input' would be left out"),
        ("prompts", {"prompt": "Why?", "conversation": [*TALK, TALK[0] | {"content": "And?"}]}, "'conversation' would"),
        ("prompts", {"instruction": "Be brief.", "conversations": str(SHAREGPT)}, "'conversations' would be left"),
        ("prompts", {"messages": str(TALK)}, "'messages' holds JSON as text"),
        ("prompts", '{"prompt": "Hi"}', "holds JSON as text"),
        ("conversations", {"prompt": "Why?", "completion": str(TALK[1:])}, "'completion' holds JSON as text"),
        ("conversations", {"prompt": "Why?", "output": json.dumps(SHAREGPT[1])}, "'output' holds JSON as text"),
        ("pairs", {"response_a": json.dumps(TALK), "response_b": json.dumps(TALK)}, "'response_a' holds JSON"),
        ("pairs", {"prompt": "Why?", "response_1": "No.", "response_2": str(TALK)}, "'response_2' holds JSON"),
        ("pairs", {"prompt": "Why?", "responses": ["No.", str(TALK)]}, "'responses' holds JSON"),
        ("preferences", {"prompt": "Hi", "responses": ["a", "b"], "chosen": 1, "rejected": 0}, "not a vote"),
        ("rankings", THREE | {"ranking": [2, 0, 1]}, "give 'ranks'"),
        (
            "rankings",
            {"prompt": "Why?", "response_1": "a", "response_2": "b", "response_3": "c", "winner": 2},
            "'winner' can choose between two answers only, and this row has 3",
        ),
    ],
)
def test_a_row_that_would_lose_its_meaning_says_why(shape, row, reason):
    with pytest.raises(BadRow, match=reason):
        read_row(row, shape)


@pytest.mark.parametrize(
    "row",
    [
        {"prompt": "As JSON?", "response": '{"from": "Oslo", "content": "rain"}'},
        {"prompt": "As JSON?", "response": [TALK[1] | {"content": json.dumps(TALK)}]},
        {"messages": TALK[:1], "samples": [json.dumps(TALK)]},
    ],
)
def test_an_answer_may_be_json(row):
    assert json.loads(read_row(row, "conversations")[0].texts[-1])


@pytest.mark.parametrize("shape", ["rankings", "conversations"])
@pytest.mark.parametrize("name", ["choice", "better", "annotator1", "chosen_idx", "selected", "correct_answer"])
def test_the_order_of_a_list_is_no_ranking_beside_a_column_that_picks_an_answer(tmp_path, shape, name):
    path = write_rows(tmp_path / "a.jsonl", [THREE | {name: 2}])
    with pytest.raises(CharterError, match=f"'{name}' may order them otherwise; .* columns.{name}=null"):
        read_source(parse_source(path.name, []), path, shape)
    assert read_source(parse_source(path.name, [f"columns.{name}=null"]), path, shape).records


def test_a_sheet_keeps_an_answer_that_looks_like_a_message():
    written = json.dumps(TALK[1])
    row = {"messages": TALK[:1], "response_1": written, "rank_1": "1", "response_2": "No.", "rank_2": "2"}
    assert read_row(row, "preferences")[0].better == written


def test_json_with_a_value_is_text_unless_it_is_a_turn():
    row = {"prompt": "Give it as JSON.", "chosen": '{"value": 3}', "rejected": "three"}
    assert read_row(row, "preferences")[0].better == '{"value": 3}'
    with pytest.raises(BadRow, match="holds JSON as text"):
        read_row(row | {"prompt": '[{"value": "Why?",\n"from": "human"}]'}, "preferences")


def test_exchanges_of_input_and_output_are_turns():
    row = {"conversation": [{"input": "Hi.", "output": "Hello."}, {"input": "Why?", "output": "So."}]}
    assert read_row(row, "conversations")[0].texts == ["Hi.", "Hello.", "Why?", "So."]
    pair = {"prompt": "Why?", "chosen": "So.", "rejected": "No.", "conversation": row["conversation"][1:]}
    assert read_row(pair, "preferences")[0].better == "So."


def test_a_dialogue_that_cannot_be_read_is_not_offered_as_the_messages():
    with pytest.raises(BadRow, match=r"prompt; save it as a list .* drop it: columns\.conversations=null"):
        read_row({"instruction": "Why?", "conversations": json.dumps(SHAREGPT)}, "prompts")


def test_a_file_of_unranked_pairs_says_how_to_name_its_label(tmp_path):
    path = write_rows(tmp_path / "a.jsonl", [{"prompt": "Why?", "response_1": "a", "response_2": "b", "strength": -1}])
    with pytest.raises(CharterError, match=r"unranked: 1\..*columns\.label=NAME"):
        read_source(parse_source(path.name, []), path, "preferences")
