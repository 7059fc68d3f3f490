import json

import pytest

from charter.data_prep.constitution import read_constitution
from charter.data_prep.errors import CharterError

REQUESTS = {"critic": "Was it rude?", "revision": "Make it polite."}
CHAT = [
    {"role": "assistant" if place % 2 else "user", "content": text}
    for place, text in enumerate(["Hi", "Go away.", "Was it curt?", "It was.", "Soften it.", "Hello!"])
]


@pytest.fixture
def read(tmp_path):
    def read(content):
        (tmp_path / "rules.json").write_text(json.dumps(content, indent="\t"))
        return read_constitution(tmp_path / "rules.json")

    return read


def test_the_papers_requests_lose_their_labels(read):
    entry = {
        "prompt": ["\n\nCritiqueRequest: Was it rude?\n\nCritique:"],
        "edit_request": "\n\nRevisionRequest: Make it polite.\n\nRevision:",
    }
    (found,) = read({"rude0": entry}).principles
    assert (found.id, found.critique, found.revision) == ("rude0", "Was it rude?", "Make it polite.")
    assert found.text == "Was it rude? Make it polite."


def test_the_papers_comparisons_are_asked_as_they_are(read):
    (found,) = read(["\nPick the politer one. Options:"]).principles
    assert found.text == found.comparison == "Pick the politer one."


def test_hugging_faces_chats_are_examples_whose_own_requests_are_never_drawn(read):
    rules = read({"constitutions": [REQUESTS], "system_chat": [CHAT]})
    assert [(p.critique, p.revision) for p in rules.applicable(None)] == [("Was it rude?", "Make it polite.")]
    (example,) = rules.revision_examples
    shown = rules.principle(example.principle)
    turns = [example.messages[0].content, example.answer, shown.critique, example.critique, shown.revision]
    assert [*turns, example.revision] == [turn["content"] for turn in CHAT]
    assert rules.exemplar_turns() == []


def test_salmons_dimensions_keep_their_negations_and_weights(read):
    entries = [
        {"dimension": "Warm Tone", "definition": "Be warm 😀.", "negative_definition": "Be cold."},
        {"dimension": "Short", "definition": "Be short.", "weight": 3},
    ]
    warm, short = read(entries).principles
    assert (warm.id, warm.text, warm.negated, warm.weight, short.weight) == (
        "Warm Tone",
        "Be warm 😀.",
        "Be cold.",
        1,
        3,
    )


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ({"rude0": {"prompt": ["a", "b"], "edit_request": "c"}}, "'rude0' needs one 'prompt'"),
        ({"constitutions": [REQUESTS], "system_chat": [CHAT[:4]]}, "chat 1 of 'system_chat' needs"),
        ([{"dimension": "Short", "definition": "Be short.", "wieght": 3}], "Did you mean 'weight'"),
        ([{"prompt": "Hi", "corrects": ["a"], "incorrects": ["b"]}], "holds examples, and no principles"),
        (
            ["Human: Hi\n\nAssistant: No\n\nCritiqueRequest: a\n\nCritique: b\n\nRevisionRequest: c\n\nRevision: d"],
            "holds examples, and no principles",
        ),
    ],
)
def test_a_file_that_only_resembles_one_is_refused(read, content, message):
    with pytest.raises(CharterError, match=message):
        read(content)
