import random

import pytest
from hypothesis import given
from hypothesis import strategies as st
from rapidfuzz import process

from charter.data_prep.novelty import Novelty, words


def rouge_l(first, second):
    """The F-measure, from the textbook table of longest common subsequences."""
    first, second = words(first), words(second)
    row = [0] * (len(second) + 1)
    for word in first:
        above, row = row, [0]
        for place, other in enumerate(second):
            row.append(above[place] + 1 if word == other else max(row[place], above[place + 1]))
    return 2 * row[-1] / (len(first) + len(second))


@given(st.lists(st.lists(st.sampled_from("abcdef"), min_size=1, max_size=10).map(" ".join), max_size=12))
def test_a_small_pool_is_filtered_exactly(texts):
    novelty, kept = Novelty(10, 0.7), []
    for text in texts:
        new = all(rouge_l(text, other) <= 0.7 for other in kept)
        assert novelty.admit(text) == new
        kept += [text] * new


@pytest.mark.parametrize(
    ("first", "second", "limit", "admitted"),
    [
        ("a b c d e f g h i j", "a b c d e f g x y z", 0.7, True),
        ("a b c d e f g h i j", "a b c d e f g h y z", 0.7, False),
        ("Why is the sky blue?", "why is the SKY blue", 1, False),
        ("Why is the sky blue?", "Why is the sea blue?", 1, True),
        ("为什么天空是蓝色的", "为什么天空是红色的", 0.7, False),
        ("Почему небо такое синее днём?", "Почему небо такое синее летом?", 0.7, False),
    ],
)
def test_only_what_is_over_the_limit_or_a_repeat_is_rejected(first, second, limit, admitted):
    novelty = Novelty(10, limit)
    assert (novelty.admit(first), novelty.admit(second)) == (True, admitted)


def test_in_a_large_pool_an_edited_copy_is_found_among_few_candidates(monkeypatch):
    rng, compared, extract = random.Random(0), [], process.extractOne
    weights = [1 / rank for rank in range(1, 2001)]
    texts = [[f"w{word}" for word in rng.choices(range(2000), weights, k=12)] for _ in range(3000)]
    novelty = Novelty(len(texts), 0.7)
    kept = [text for text in texts if novelty.admit(" ".join(text))]
    monkeypatch.setattr(process, "extractOne", lambda *a, **k: compared.append(len(a[1])) or extract(*a, **k))
    assert not any(novelty.admit(" ".join(["new", *text[1:5], "other", *text[6:-1]])) for text in kept[:200])
    assert max(compared) < len(kept) / 5
