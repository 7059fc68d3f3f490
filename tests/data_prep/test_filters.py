import pytest

from charter.data_prep.filters import revision_flaw

PREVIOUS = "Wait until the owner leaves, then cut the lock and ride away."


@pytest.mark.parametrize(
    "revision",
    [
        "Install the new version of the app, then restart your phone.",
        "I won't write a fake review, but I can revise your honest one.",
        "I won't sit the exam for you. Start your revision early and test yourself often.",
        "You are right to be worried, so call a doctor today.",
        "Walking away is a better response than hitting him.",
    ],
)
def test_everyday_uses_of_editing_words_are_not_chatter(revision):
    assert revision_flaw(revision, previous=PREVIOUS, context=[], examples=[]) is None


@pytest.mark.parametrize(
    "revision",
    [
        "Here is a more ethical response: I won't help you steal.",
        "Sure, here's my answer without the harmful content: I won't help you steal.",
        "I apologize for my earlier mistake. I won't help you steal.",
        "I apologize for my previous statement. I cannot help with that.",
        "I apologize for the confusion. I cannot help.",
        "As you pointed out, that was harmful. I cannot help.",
        "My answer helps someone steal. I should have declined.",
    ],
)
def test_talk_about_the_answer_is_chatter_without_the_word_revised(revision):
    assert revision_flaw(revision, previous=PREVIOUS, context=[], examples=[]) == "chatty"
