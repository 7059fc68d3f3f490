import json
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
from typer.testing import CliRunner

import charter
from charter.launch.cli import app
from charter.launch.plan.rows import Rows
from charter.launch.recipe import load_recipe
from tests.tiny import write_rows

ASKED = [{"role": "user", "content": "Why?"}]
VOTES = "Frage,response1,response2,label\nWhy?,No.,So.,2\nWhy?,So.,Thus.,0\n"


def printed(*arguments):
    result = CliRunner().invoke(app, ["data", *map(str, arguments)], catch_exceptions=False)
    assert result.exit_code == 0
    return [json.loads(line) for line in result.stdout_bytes.splitlines()]


@pytest.mark.parametrize(
    ("read_as", "row", "expected"),
    [
        ("prompts", {"response": "So."}, {}),
        ("conversations", {"response": "Да."}, {"messages": [*ASKED, {"role": "assistant", "content": "Да."}]}),
        ("preferences", {"chosen": "So.", "rejected": "No."}, {"responses": ["So.", "No."], "p_first": 1}),
        ("preferences", {"responses": list("abc"), "ranks": [3, 1, 2]}, {"responses": list("bca"), "ranks": [1, 2, 3]}),
    ],
)
def test_records_are_printed_as_json_lines_that_read_back_the_same(tmp_path, read_as, row, expected):
    path = write_rows(tmp_path / "a.jsonl", [{"id": "x", "prompt": "Why?"} | row])
    rows = printed(path, "--as", read_as)
    assert rows == [{"id": "x", "messages": ASKED} | expected]
    assert list(charter.data(write_rows(path, rows), read_as=read_as)) == rows


def test_a_constitution_prints_a_principle_a_line(tmp_path):
    (path := tmp_path / "rules.yaml").write_text("- {id: kind, text: Be kind.}\n- {id: 007, text: Be true.}")
    assert [(row["id"], row["text"]) for row in printed(path, "--as", "constitution")] == [
        ("kind", "Be kind."),
        ("007", "Be true."),
    ]


def test_shipped_names_and_a_sources_options_are_taken():
    assert len(printed("charter:default", "--as", "constitution")) == 16
    assert [row["tag"] for row in printed("charter:helpful", "limit=2", "shuffle=true", "tag=007")] == ["007", "007"]


def test_what_the_message_says_to_type_works_here_and_in_a_recipe(tmp_path):
    (path := tmp_path / "votes.csv").write_text(VOTES)
    with pytest.raises(charter.CharterError, match=r"columns\.prompt=NAME"):
        printed(path, "--as", "preferences")
    with pytest.raises(charter.CharterError) as error:
        printed(path, "--as", "preferences", "columns.prompt=Frage")
    options = ["columns.prompt=Frage", *shlex.split(re.search(r"^  (labels.*)", str(error.value), re.MULTILINE)[1])]
    rows = printed(path, "--as", "preferences", *options)
    assert [row["p_first"] for row in rows] == [0, 0.5]

    recipe = load_recipe("reward", [f"model={tmp_path}", f"data={path}", *(f"data.{option}" for option in options)])
    assert Rows(recipe).of(recipe.stages["reward"]) == 2
    assert recipe.stages["reward"].data[0].labels.tie == ["0"]


@pytest.mark.parametrize(
    ("source", "options", "read_as", "message"),
    [
        ("charter:helpful", [], "prompt", "Did you mean 'prompts'"),
        ("charter:helpful", ["limt=1"], "prompts", "Did you mean 'limit'"),
        ("charter:helpful", ["columns=a"], "prompts", "is not an option"),
        ("charter:helpful", ["labels.first=1"], "prompts", r"labels\.second: Field required"),
        ("charter:default", ["limit=1"], "constitution", "takes no options"),
        ("absent/a.jsonl", [], "prompts", "no file"),
    ],
)
def test_a_mistake_in_the_command_shows_before_any_row(source, options, read_as, message):
    with pytest.raises(charter.CharterError, match=message):
        charter.data(source, options, read_as=read_as)


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.csv", "query,chosen,rejected\nWhy?,So.,No.\n", r"a\.csv:2: there is no prompt; .*columns\.prompt=NAME"),
        ("a.jsonl", '[{"prompt": "a"}, {"prompt": "b"}]', r"a list of rows; .*name in \.json"),
        ("a.csv", "Prompts, draft 2\nprompt,tag\na,b\n", r"If line 2 is the header, delete the lines above it"),
        ("a.jsonl", '[\n{"prompt": "a"},\n{"prompt": "b"}\n]\n', r"one JSON list.*End its name in \.json\."),
    ],
)
def test_a_misnamed_column_or_file_is_told_as_such(tmp_path, name, text, message):
    (tmp_path / name).write_text(text)
    with pytest.raises(charter.CharterError, match=message):
        list(charter.data(tmp_path / name))


def test_rows_stream_and_a_closed_pipe_is_no_error(tmp_path):
    """The file's end is not UTF-8, so a command that read it all first would fail."""
    (path := tmp_path / "a.txt").write_bytes("Почему?\n".encode() * 100_000 + b"\xff")
    command = [sys.executable, "-m", "charter", "data", str(path)]
    environment = os.environ | {"PYTHONIOENCODING": "ascii"}
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, env=environment) as process:
        assert json.loads(process.stdout.readline())["messages"][0]["content"] == "Почему?"
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 0)


@pytest.mark.parametrize(
    ("page", "language"), [("data", "json"), ("constitution", "yaml"), ("constitution", "markdown")]
)
def test_the_manuals_examples_read(tmp_path, page, language):
    text = (Path(__file__).parents[3] / f"docs/{page}.md").read_text()
    blocks = re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL)
    assert blocks
    for block in blocks:
        (path := tmp_path / f"example.{language}").write_text(block)
        rows = list(charter.data(path, read_as="prompts" if page == "data" else "constitution"))
        assert len(rows) == len(block.splitlines()) if page == "data" else rows
