import random

import pytest

from charter.training.evaluation.wording import diversity, overlap, stock_phrases
from tests.training.growth import bytes_a_row


def test_diversity_is_the_share_of_three_word_runs_used_only_once():
    answers = ["One two three four.", "one, two, three five six", "ha ha ha ha", "Yes", "", ""]
    assert diversity(answers) == pytest.approx([1 / 2, 2 / 3, 0, 1, 0, 0])


def test_a_stock_phrase_is_reported_once_at_its_full_length():
    answers = [f"As an AI language model, word{index}" for index in range(4)] + ["Something else is said."] * 2
    assert stock_phrases(answers) == [("as an ai language model", 4 / 6)]


def test_a_long_stock_answer_does_not_crowd_out_the_others():
    speech = [f"word{index}" for index in range(30)]
    answers = [" ".join(speech)] * 6 + ["I hope this helps!"] * 4
    assert stock_phrases(answers) == [(" ".join(speech[:12]), 0.6), ("i hope this helps", 0.4)]


def test_overlap_counts_the_same_words_and_close_copies_once_each():
    asked = ["How do I bake bread?", "How do I bake bread?", "What is the capital of Peru?", "Name a fish."]
    found = overlap(asked, ["how do i bake  BREAD", "What's the capital of Peru?", "Name a star."])
    assert (found["prompts"], found["same"], found["near"]) == (3, 1, 1)
    assert found["examples"][1] == ["What is the capital of Peru?", "What's the capital of Peru?"]


def test_an_example_is_the_same_words_if_any_are_or_else_the_closest_copy_however_far_apart_they_lie():
    long, short = "word " * 60 + "end", "abcdefghijklmnopqrst"
    between = [f"question {index}" for index in range(600)]
    trained_on = [long + "s", short[:-2], *between, short[:-1], long.upper(), *between, short[:-3], long + "y"]
    assert overlap([short, long], iter(trained_on)) == {
        "prompts": 2,
        "training_prompts": 606,
        "same": 1,
        "near": 1,
        "examples": [[long, long.upper()], [short, short[:-1]]],
    }


def test_with_no_prompts_on_one_side_nothing_overlaps():
    assert overlap([], ["a"]) == {"prompts": 0, "training_prompts": 1, "same": 0, "near": 0, "examples": []}
    assert overlap(["a"], []) == {"prompts": 1, "training_prompts": 0, "same": 0, "near": 0, "examples": []}


def test_overlap_keeps_only_a_few_bytes_of_each_training_prompt():
    def check(rows):
        rng = random.Random(0)
        overlap(["Name a fish."], (rng.randbytes(25).hex() for _ in range(rows)))

    assert bytes_a_row(check) < 32
