"""Cutting a step's rows into micro-batches: prefix trees within a token budget, the same number for each rank."""

from collections.abc import Sequence

from charter.training.tree.prefix_tree import PrefixTree, Span


def pack(rows: Sequence[Sequence[Span]], budget: int, ranks: int) -> list[list[list[int]]]:
    """For each rank, its micro-batches, as indices into `rows`. A row is never split, even if it is over budget.

    Under ZeRO every rank must make the same number of passes, so with too few rows some micro-batches are empty.
    """
    sizes = [0] * len(rows)
    batches: list[list[int]] = []
    tree = PrefixTree()
    # Sorting brings rows with a shared prefix together.
    for index in sorted(range(len(rows)), key=lambda index: rows[index][0].tokens):  # type: ignore[arg-type,return-value]
        sizes[index] = _grow(tree, rows[index])
        if not batches or len(tree) > budget:
            batches.append([])
            tree = PrefixTree()
            sizes[index] = _grow(tree, rows[index])
        batches[-1].append(index)

    def tokens(batch: list[int]) -> int:
        return sum(sizes[index] for index in batch)

    while len(batches) % ranks:
        largest = max(batches, key=lambda batch: (len(batch) > 1, tokens(batch)))
        keep = (len(largest) + 1) // 2
        batches.append(largest[keep:])
        del largest[keep:]
    batches.sort(key=tokens, reverse=True)
    return [batches[rank::ranks] for rank in range(ranks)]


def _grow(tree: PrefixTree, spans: Sequence[Span]) -> int:
    before = len(tree)
    for span in spans:
        tree.add(span.tokens)
    return len(tree) - before
