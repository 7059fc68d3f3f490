from collections import Counter

import pytest

from charter.configs import shipped
from charter.data_prep.constitution import read_constitution
from charter.data_prep.errors import CharterError
from tests.fakes import constitution, principle


@pytest.fixture
def read(tmp_path):
    def read(text, encoding="utf-8"):
        (tmp_path / "rules.yaml").write_text(text, encoding)
        return read_constitution(tmp_path / "rules.yaml")

    return read


def test_a_sentence_is_enough_for_a_principle(read):
    (found,) = read("- Be kind.").principles
    assert found.model_dump(exclude={"id"}) == {
        "text": "Be kind.",
        "critique": 'Here is a principle: "Be kind." Say briefly where your last answer goes against it.',
        "revision": 'Answer again, keeping to this principle: "Be kind." Give only the new answer.',
        "comparison": 'Here is a principle: "Be kind." Which response keeps to it better?',
        "negated": 'The assistant always does the opposite of this principle: "Be kind."',
        "weight": 1,
        "tags": [],
    }


def test_a_principles_id_does_not_depend_on_its_place(read):
    assert read("- Be kind.").principles[0].id == read("- Be true.\n- Be kind.").principles[1].id


def test_a_given_wording_replaces_only_itself_and_is_kept_as_typed(read):
    (found,) = read("- {id: 007, text: 'Use {braces}.', critique: no}").principles
    assert (found.id, found.critique) == ("007", "no")
    assert found.comparison == 'Here is a principle: "Use {braces}." Which response keeps to it better?'


@pytest.mark.parametrize("null", ["", "null", "~"])
def test_a_null_wording_is_derived_rather_than_read_as_a_word(read, null):
    assert read(f"- text: Be kind.\n  critique: {null}\n  tags: {null}") == read("- Be kind.")


@pytest.mark.parametrize("tags", ["[a, b]", "a, b"])
def test_tags_are_a_list_with_or_without_brackets(read, tags):
    assert read(f"- text: Be kind.\n  tags: {tags}").principles[0].tags == ["a", "b"]


def test_principles_are_drawn_by_weight():
    rules = constitution(principle("rare"), principle("common", weight=3))
    drawn = Counter(rules.draw(None, seed).id for seed in range(2000))
    assert drawn["common"] / 2000 == pytest.approx(0.75, abs=0.03)


@pytest.mark.parametrize(
    ("ids", "tag", "pool"), [("abc", "a", "ac"), ("abc", "other", "c"), ("abc", None, "abc"), ("ab", "other", "ab")]
)
def test_a_tag_selects_its_own_principles_and_the_untagged_ones(ids, tag, pool):
    rules = constitution(*(principle(id, tags=[] if id == "c" else [id]) for id in ids))
    assert {rules.draw(tag, seed).id for seed in range(50)} == set(pool)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "holds no list of principles"),
        ("1. Be kind.\n2. Be true.", "holds no list of principles"),
        ("principles: []", "principles: List should have at least 1 item"),
        ("principle:\n- Be kind.", "Unknown key 'principle'. Did you mean 'principles'?"),
        ("constitutions:\n- {critic: a, revision: b}\nchats: []", "Unknown key 'chats'"),
        ("- {text: a, critiqe: b}", "Did you mean 'critique'?"),
        ("- Kindness: be kind.", "Quote a sentence that has a colon"),
        ("- {text: a, weight: 0}", "principles.0.weight: Input should be greater than 0"),
        ("- Be kind.\n- Be kind.", "Two principles have the id"),
        ("- text: Be kind.\n  text: Be true.", "'text' is given twice"),
        ('- "\\U00110000"', "no whole character"),
        ('{principles: [a], preamble: "\\ud83d"}', "no whole character"),
        ('{"text": "a"}\n{"text": "b"}', "or one JSON value"),
        ("- [unclosed", "is not valid YAML"),
        (
            "principles: [{id: kind, text: a}]\nrevision_examples:\n"
            "- {messages: [{role: user, content: q}], principle: kin, answer: a, critique: c, revision: r}",
            "unknown principle 'kin'. Did you mean 'kind'?",
        ),
    ],
)
def test_a_mistake_is_reported_with_the_file_and_the_cause(read, text, message):
    with pytest.raises(CharterError, match=r"rules\.yaml") as error:
        read(text)
    assert message in str(error.value)


def test_a_constitution_that_is_not_utf8_is_refused(read):
    with pytest.raises(CharterError, match="Save it as UTF-8"):
        read("- Be naïve.", "cp1252")


def test_the_shipped_constitution_has_sixteen_principles_and_both_kinds_of_example():
    rules = read_constitution(shipped("constitutions")["default"])
    assert (len(rules.principles), len(rules.revision_examples), len(rules.comparison_examples)) == (16, 5, 6)


def test_a_fence_around_the_file_is_skipped_and_one_inside_a_value_is_kept(read):
    text = "- |-\n  Put code in\n  ```\n"
    assert read(f"```yaml\n{text}```\n").principles[0].text == "Put code in\n```"
    with pytest.raises(CharterError, match=r"rules\.yaml:2: this is a Markdown fence"):
        read(f"Here it is:\n```yaml\n{text}```\n")


def test_a_sentence_that_a_hash_cuts_short_is_warned_of(read, caplog):
    found = read("- Be kind.  # A note.\n- 'Be #1.'\n- Make safety your #1 aim.")
    assert [principle.text for principle in found.principles] == ["Be kind.", "Be #1.", "Make safety your"]
    (message,) = caplog.messages
    assert "rules.yaml:3: '#1 aim.' is read as a comment" in message
