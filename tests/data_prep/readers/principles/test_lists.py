import pytest
from hypothesis import given
from hypothesis import strategies as st

from charter.data_prep.constitution import read_constitution
from charter.data_prep.errors import CharterError

RULES = ["Be kind: always.", "Say what is true, even to fan #1."]


def read(folder, text, name="rules.md"):
    (folder / name).write_bytes(text.encode())
    return [principle.text for principle in read_constitution(folder / name).principles]


@pytest.mark.parametrize("name", ["rules.md", "rules.txt"])
@pytest.mark.parametrize(
    "layout",
    [
        "{}\n{}",
        "\ufeffMy rules:\r\n\r\n{}  \r\n\r\n{}\r\n",
        "# Rules\n\nThese are ours.\n\n## Tone\n* {}\n\n## Truth\n* {}\n\nThat is all.",
        "Rules\n=====\n{}\n\n---\n{}",
        "---\ntitle: Rules\n---\n<!-- draft\n- Be rude. -->\n- [x] {}\n- [ ] {}",
        " 9. {}\n10. {}",
        '```json\n["{}", "{}"]\n```',
        "```yaml\nprinciples:\n- '{}'\n- '{}'\n```\n",
        "- {}\n\n## Truth\n\n  - {}",
        "- {}\n\n## Truth\n  Pasted with an indent.\n\n- {}",
        "{}\n---\n{}",
        "---\ntitle: Rules\ntags:\n- draft\n---\n- {}\n- {}",
        "1){}\n(2) {}",
        "```\n•\t{}\n•\t{}\n```",
        "- '{}'\n- \"{}\"",
        "principles:\n- '{}'\n- {{id: true, text: '{}'}}",
    ],
)
def test_every_way_to_type_a_list_gives_the_same_principles(tmp_path, name, layout):
    assert read(tmp_path, layout.format(*RULES), name) == RULES


def test_an_item_takes_in_its_wrapped_lines_and_sub_items(tmp_path):
    text = "1. Be kind,\neven if rushed.\n   Always.\n2. Never:\n   - lie\n\n   - steal\n"
    assert read(tmp_path, text) == ["Be kind, even if rushed. Always.", "Never: - lie - steal"]


def test_a_wrapped_line_may_end_on_a_colon(tmp_path):
    assert read(tmp_path, "- Refuse to help\nwith these:\n  - theft\n") == ["Refuse to help with these: - theft"]


def test_a_lead_in_that_is_left_out_is_quoted(tmp_path, caplog):
    assert read(tmp_path, "The assistant must never:\n- Lie.\n- Steal.") == ["Lie.", "Steal."]
    assert "under 'The assistant must never:' are read without it" in caplog.text


def test_prose_beside_a_list_is_left_out_with_a_warning(tmp_path, caplog):
    assert read(tmp_path, "Our rules.\n\n- Be kind.\n\nBe true.") == ["Be kind."]
    assert "left out: 1, 5." in caplog.text
    assert read(tmp_path, "#1 is to be kind.\nAlso:\nBe true") == ["#1 is to be kind.", "Be true"]
    assert "left out: 2." in caplog.text


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("- Be kind.\nBe true.", r"rules\.md:2: start this line with '- '"),
        ("Be kind, even\nif rushed.\nBe true.", r"rules\.md:1: this line does not end a sentence"),
        ("| Rule |\n|---|\n| Be kind. |", "a table is not read"),
        ("# Rules\n", "holds no list of principles"),
    ],
)
def test_a_line_that_could_be_read_two_ways_is_refused(tmp_path, text, message):
    with pytest.raises(CharterError, match=message):
        read(tmp_path, text)


WORDS = st.lists(st.sampled_from(["no", "007", "a: b", "#1", "{x}", "*y*", "[INST]", "-", "да", "1."]), max_size=4)


@given(st.lists(WORDS.map(lambda words: " ".join(["Say", *words])), min_size=1, unique=True), st.sampled_from("-*+"))
def test_an_item_is_kept_as_typed(tmp_path_factory, rules, bullet):
    assert read(tmp_path_factory.getbasetemp(), "".join(f"{bullet} {rule}\n" for rule in rules)) == rules
