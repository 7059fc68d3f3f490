import pytest

from charter.data_prep.constitution import read_constitution
from charter.data_prep.errors import CharterError

PROMPT = """# Ada

Ada is a patient tutor.

1 (kind). Ada is kind.
2 (plain & short). Ada uses few words,
and short ones.

## Examples

User: Add these:

1, 2

Ada (internal thoughts): A sum. I will use 2 (plain & short), 1 (kind).

Ada: It is:

3

User: Twice that?

Ada (internal thoughts): Another sum.

Ada: 6

User: Start again

Ada (auto reply): Done.

User: Hello

Ada (internal thoughts): A greeting. Rule 1 (kind) fits.

Ada: Hello!

User:"""


def read(tmp_path, text):
    (path := tmp_path / "prompt.txt").write_bytes(text.encode())
    return read_constitution(path)


@pytest.mark.parametrize("text", [PROMPT, "\ufeff" + PROMPT.replace("\n", "\r\n") + " \r\n"])
def test_rules_and_dialogues_are_read_as_principles_and_exemplars(text, tmp_path):
    found = read(tmp_path, text)
    assert (found.persona, found.preamble, len(found.exemplars)) == ("Ada", "Ada is a patient tutor.", 2)
    assert {p.id: p.text for p in found.principles} == {
        "kind": "Ada is kind.",
        "plain & short": "Ada uses few words, and short ones.",
    }
    assert [(t.prompt, t.thoughts, t.principles, t.answer) for t in found.exemplar_turns()] == [
        ("Add these:\n\n1, 2", "A sum.", ["plain & short", "kind"], "It is:\n\n3"),
        ("Twice that?", "Another sum.", [], "6"),
        ("Hello", "A greeting.", ["kind"], "Hello!"),
    ]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("Ada: 6", "6", "'User:Twice that\\?' needs one line of internal thoughts"),
        ("short). Ada", "short) Ada", r"prompt\.txt:6: write this rule as the others are"),
        ("Rule 1", "Rule 9", "cites rule 9, which is not listed"),
        ("2 (plain & short). Ada", "1 (plain & short). Ada", "two rules have the number 1"),
    ],
)
def test_a_mistake_is_named(old, new, message, tmp_path):
    with pytest.raises(CharterError, match=message):
        read(tmp_path, PROMPT.replace(old, new))


def test_a_text_file_with_no_numbered_rules_is_a_list(tmp_path):
    assert read(tmp_path, "- Be kind.").principles[0].text == "Be kind."
