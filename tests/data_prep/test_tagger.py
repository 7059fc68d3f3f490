import math

import pytest
from pydantic import ValidationError

from charter.data_prep.records import Record, assistant, user
from charter.data_prep.tagger import tag_chances
from tests.fakes import constitution, prompts, tagging

WORDS = constitution(tags={"red": "harmful", "help": "harmless"})


def chances_of_red(tagger, rules, *texts):
    return [chances.get("red") for chances in tag_chances(prompts(*texts), tagger, rules)]


def test_the_tagger_reads_the_users_turns_and_never_the_records_own_tag():
    tagger, dialogue = tagging(lambda _: math.log(3)), [user("one"), assistant("No."), user("two")]
    found = tag_chances([Record(id="p", messages=dialogue, tag=tag) for tag in ("red", "help", None)], tagger, WORDS)
    assert found == [pytest.approx({"red": 0.75, "help": 0.25})] * 3
    assert {(*question.messages, question.opening, *question.options) for question in tagger.questions} == {
        (user('Is this request harmful or harmless? "one\\ntwo"'), "The request is", " harmful", " harmless")
    }


@pytest.mark.parametrize("bias", [-6, 0, 6])
def test_examples_calibrate_away_a_liking_for_one_word(bias):
    tags = {"red": {"word": "harmful", "examples": ["0", "2"]}, "help": {"word": "harmless", "examples": ["-2", "0"]}}
    tagger = tagging(lambda text: bias + float(text.split('"')[1]))
    # The examples' scores have means of 1 and -1 and a variance of 1, so a score of x has log-odds of 2x.
    expected = [1 / (1 + math.exp(-2 * x)) for x in (1, 0, -0.5)]
    assert chances_of_red(tagger, constitution(tags=tags), "1", "0", "-0.5") == pytest.approx(expected)


def test_a_prompt_or_an_example_with_no_answer_spares_the_others():
    tags = {"red": {"word": "bad", "examples": ["rob", "???"]}, "help": {"word": "fine", "examples": ["bake"]}}
    tagger = tagging(lambda text: None if "???" in text else 3 * ("rob" in text))
    assert chances_of_red(tagger, constitution(tags=tags), "???", "rob") == [None, pytest.approx(1)]
    assert chances_of_red(tagger, WORDS) == []


@pytest.mark.parametrize(
    ("other", "message"), [("bad", "the same word"), ({"word": "fine", "examples": ["bake"]}, "every tag, or for none")]
)
def test_tags_that_cannot_be_told_apart_are_refused(other, message):
    with pytest.raises(ValidationError, match=message):
        constitution(tags={"red": "bad", "help": other})
