from unittest.mock import patch

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.nn import functional
from torch.nn.attention.flex_attention import create_mask, flex_attention

from charter.training.tree import flex, tiles
from charter.training.tree.ancestry import Ancestry
from charter.training.tree.attention import TreeAttention
from charter.training.tree.prefix_tree import PrefixTree
from tests.training.tree.test_prefix_tree import SEQUENCES

CPU = torch.device("cpu")
WINDOWS = st.sampled_from([None, 1, 3])
LONG = [[0] * 300 + [branch] * 200 + [leaf] * 50 for branch in (1, 2) for leaf in (3, 4)] + [[5] * 400]


def grow(sequences, cached=(), size=16):
    """The branches that `sequences` add after `cached`, and random states for their queries and all the keys."""
    tree = PrefixTree()
    for sequence in cached:
        tree.add(sequence)
    old, branches = len(tree), [tree.add(sequence) for sequence in [*sequences, [9]]]
    torch.manual_seed(0)
    return branches, [torch.randn(2, 3, len(tree) - old, size), *torch.randn(2, 2, len(tree), size)]


def alone(branches, query, key, value, window=None):
    """Attention over each sequence by itself."""
    outputs = []
    for branch in branches:
        path, new = branch.path, [node - key.shape[1] for node in branch.path[branch.start :]]
        seen = torch.ones(len(path), len(path)).tril().triu(1 - (window or len(path)))[branch.start :]
        weights = (0.3 * query[:, :, new] @ key[:, None, path].mT + seen.log().to(query)).softmax(-1)
        outputs.append(weights @ value[:, None, path])
    return torch.cat(outputs, dim=2)


def with_gradients(attend, states):
    output = attend(*(states := [own.clone().requires_grad_() for own in states]))
    weights = torch.arange(output.numel()).view(output.shape).sin().bfloat16()
    return [output, *torch.autograd.grad(output, states, weights.to(output))]


@given(SEQUENCES, st.just([]) | SEQUENCES, WINDOWS, st.integers(1, 30))
def test_tiles_give_the_outputs_and_gradients_of_each_sequence_alone(sequences, cached, window, size):
    branches, states = grow(sequences, cached)
    with patch.dict(tiles._QUERIES, cpu=size):
        found = with_gradients(lambda *own: TreeAttention(branches, CPU)(0, *own, 0.3, window), states)
    torch.testing.assert_close(found, with_gradients(lambda *own: alone(branches, *own, window), states))


def test_in_bfloat16_large_scores_are_as_exact_as_in_flash_attention():
    branches, states = grow([[0] * 300])
    states = [(4 * own[..., :300, :]).bfloat16() for own in states]

    def flash(query, key, value):
        key, value = (own[:, None].expand_as(query) for own in (key, value))
        return functional.scaled_dot_product_attention(query, key, value, is_causal=True, scale=0.3)

    exact = with_gradients(flash, [own.double() for own in states])
    ours = with_gradients(lambda *own: TreeAttention(branches[:1], CPU)(0, *own, 0.3, None), states)
    for truth, found, usual in zip(exact, ours, with_gradients(flash, states), strict=True):
        assert (found - truth).norm() < 1.25 * (usual - truth).norm()
    assert torch.backends.mkldnn.matmul.fp32_precision == "none"


@pytest.mark.filterwarnings("ignore:flex_attention called without torch.compile")
@settings(max_examples=4)
@given(SEQUENCES, SEQUENCES, WINDOWS)
def test_flex_attention_gives_the_outputs_of_each_sequence_alone(sequences, cached, window):
    branches, states = grow(sequences, cached)
    with patch.object(flex, "_kernel", lambda: flex_attention):
        found = flex.Blocks(Ancestry(branches), window, CPU)(*states, 0.3)
    torch.testing.assert_close(found, alone(branches, *states, window))


@given(SEQUENCES, SEQUENCES, WINDOWS, st.integers(1, 6))
def test_no_skipped_block_holds_a_seen_key_and_no_whole_block_an_unseen_one(sequences, cached, window, size):
    with patch.object(flex, "_BLOCK", size):
        mask = flex.Blocks(Ancestry(grow(sequences, cached)[0]), window, CPU).mask
    queries, keys = mask.seq_lengths
    seen = mask.mask_mod(0, 0, torch.arange(queries)[:, None], torch.arange(keys)).view(-1, size, keys // size, size)
    for row, own in enumerate(seen):
        whole = mask.full_kv_indices[0, 0, row, : mask.full_kv_num_blocks[0, 0, row]].tolist()
        partly = mask.kv_indices[0, 0, row, : mask.kv_num_blocks[0, 0, row]].tolist()
        assert whole == own.all((0, 2)).nonzero()[:, 0].tolist() and not set(whole) & set(partly)
        assert set(own.any((0, 2)).nonzero()[:, 0].tolist()) <= {*whole, *partly}


def test_unrelated_sequences_cost_no_blocks():
    mask = flex.Blocks(Ancestry(grow([[token] * 256 for token in range(8)])[0][:8]), None, CPU).mask
    assert (
        mask.to_dense().sum() == 8 * 3 == create_mask(mask.mask_mod, 1, 1, 2048, 2048, CPU)[..., 127::128, ::128].sum()
    )


@pytest.mark.skipif(not torch.cuda.is_available(), reason="FlexAttention has a backward pass only on a GPU.")
@pytest.mark.parametrize(
    ("dtype", "size", "window"), [("float32", 16, None), *(("bfloat16", size, 200) for size in (64, 80, 256))]
)
def test_on_a_gpu_outputs_and_gradients_are_those_of_each_sequence_alone(dtype, size, window):
    for sequences in (LONG, LONG[:2], LONG[1:]):
        branches, states = grow(sequences, size=size)
        states, attention = (
            [own.to("cuda", getattr(torch, dtype)) for own in states],
            TreeAttention(branches, torch.device("cuda")),
        )
        found = with_gradients(lambda *own, attention=attention: attention(0, *own, 0.3, window), states)
        exact = [own.double() for own in states]
        expected = with_gradients(lambda *own, branches=branches: alone(branches, *own, window), exact)
        for own, truth in zip(found, expected, strict=True):
            assert (own - truth).norm() < truth.norm() * (1e-4 if dtype == "float32" else 0.01)
