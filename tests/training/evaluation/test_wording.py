import pytest

from charter.training.evaluation.wording import diversity, overlap, stock_phrases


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
