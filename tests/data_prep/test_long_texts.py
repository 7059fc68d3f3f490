import re
from functools import cache
from unittest.mock import patch

import pytest
from hypothesis import given
from hypothesis import strategies as st
from tokenizers import AddedToken, normalizers

from charter.data_prep import long_texts
from charter.data_prep.chat import ChatFormat
from charter.data_prep.records import assistant, user
from tests.tiny import make_tokenizer

TRAITS = ["lstrip", "rstrip", "single_word", "normalized"]
PIECES = st.lists(st.sampled_from(["<|end|>", "<x>", "<x>", " ", "\n", "the", " cat", "<", "é"]), max_size=14)


@cache
def tokenizer_with(trait, sentencepiece):
    tokenizer = make_tokenizer(sentencepiece=sentencepiece)
    if trait == "normalized":  # As in the first Llamas.
        tokenizer.backend_tokenizer.normalizer = normalizers.Prepend(" ")
    tokenizer.backend_tokenizer.add_special_tokens([AddedToken("<x>", special=True, **{trait: True})])
    return tokenizer


@pytest.mark.parametrize("sentencepiece", [False, True])
@pytest.mark.parametrize("trait", TRAITS)
@given(PIECES, st.integers(0, 6))
def test_the_parts_give_the_tokens_of_the_whole(trait, sentencepiece, pieces, shortest):
    tokenizer, text = tokenizer_with(trait, sentencepiece), "".join(pieces)
    with patch.object(long_texts, "_SHORTEST_PART", shortest):
        found = long_texts.encode_in_parts(tokenizer, re.compile(r"<\|end\|>|<x>"), text)
    assert found == tokenizer.encode(text, add_special_tokens=False)


def test_examples_that_open_every_prompt_are_tokenised_once():
    chat = ChatFormat(make_tokenizer())
    examples = [turn(f"{number} the cat sat " * 20) for number in range(20) for turn in (user, assistant)]
    first = chat.prompt([*examples, user("one")])
    with patch.object(chat.tokenizer, "encode", wraps=chat.tokenizer.encode) as encode:
        chat.prompt([*examples, user("two")]).clear()
        assert chat.prompt([*examples, user("one")]) == first
    assert 0 < sum(len(call.args[0]) for call in encode.call_args_list) < 1000
