import random
from string import ascii_lowercase

import pytest
from rapidfuzz import fuzz, process

from charter.training.evaluation.near_copies import NearCopies


def edited(text, rng):
    """With about as many characters dropped or put in as a near copy can have."""
    letters, dropped = list(text), rng.random()
    for _ in range(rng.randint(len(text) // 8, len(text) // 3)):
        place = rng.randrange(len(letters))
        letters[place : place + 1] = [] if rng.random() < dropped else [letters[place], "#"]
    return "".join(letters)


@pytest.mark.parametrize("letters", ["ab", ascii_lowercase, "жя漢😀 "])
def test_it_finds_what_comparing_every_pair_finds(letters):
    rng = random.Random(0)
    texts = ["".join(rng.choices(letters, k=length)) for length in range(150)]
    others = [edited(text, rng) for text in texts * 3]
    scores = process.cdist(others, texts, scorer=fuzz.ratio, score_cutoff=90, dtype="uint8")
    expected = [(other, place, scores[other, place]) for other, place in zip(*scores.nonzero(), strict=True)]
    assert list(NearCopies(texts).among(others)) == expected
    assert len(expected) > 150


def test_a_copy_is_found_though_its_edits_are_spaced_to_spoil_the_most_pieces():
    text = "".join(map(chr, range(0x4E00, 0x4E00 + 1000)))
    dropped = "".join(text[start : start + 3] for start in range(4, 404, 4))
    padded = "".join(text[start : start + 3] + "#" for start in range(404, 704, 3))
    assert list(NearCopies([text]).among([text[:4] + dropped + padded + text[704:]])) == [(0, 0, 90)]


def test_unrelated_texts_are_never_compared(monkeypatch):
    rng, compared, compare = random.Random(0), [], process.cpdist
    monkeypatch.setattr(
        process, "cpdist", lambda own, *rest, **keys: compare(compared.extend(own) or own, *rest, **keys)
    )
    texts = ["".join(rng.choices(ascii_lowercase, k=80)) for _ in range(400)]
    assert list(NearCopies(texts[:200]).among(texts[199:])) == [(0, 199, 100)]
    assert compared == [texts[199]]
