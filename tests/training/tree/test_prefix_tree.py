from hypothesis import given
from hypothesis import strategies as st

from charter.training.tree.packing import pack
from charter.training.tree.prefix_tree import PrefixTree, Span

SEQUENCES = st.lists(st.lists(st.integers(0, 2), min_size=1, max_size=20), min_size=1, max_size=10)


def prefixes(sequences):
    return {tuple(sequence[:end]) for sequence in sequences for end in range(1, len(sequence) + 1)}


@given(SEQUENCES)
def test_the_tree_has_one_node_for_each_distinct_prefix(sequences):
    tree = PrefixTree()
    paths = [tree.add(sequence).path for sequence in sequences]
    assert [[tree.tokens[node] for node in path] for path in paths] == sequences
    assert len(tree) == len(prefixes(sequences))


@given(SEQUENCES, st.integers(1, 40), st.integers(1, 4))
def test_packing_uses_each_row_once_within_budget_and_gives_ranks_equal_passes(sequences, budget, ranks):
    plan = pack([[Span.whole(sequence)] for sequence in sequences], budget, ranks)
    batches = [batch for share in plan for batch in share]
    assert sorted(index for batch in batches for index in batch) == list(range(len(sequences)))
    assert (len(plan), len({len(share) for share in plan})) == (ranks, 1)
    assert all(len(batch) == 1 or len(prefixes([sequences[index] for index in batch])) <= budget for batch in batches)


def test_rows_with_one_prompt_are_packed_together():
    rows = [[Span.whole([prompt] * 20 + [answer])] for answer in (7, 8, 9) for prompt in (1, 2)]
    assert sorted(pack(rows, budget=25, ranks=1)[0]) == [[0, 2, 4], [1, 3, 5]]
