"""Running text as training rows."""

from collections.abc import Iterable, Iterator

from charter.data_prep.chat import ChatFormat
from charter.training.objectives import Demonstration
from charter.training.tree.prefix_tree import Span


def windows(texts: Iterable[str], chat: ChatFormat, length: int) -> Iterator[Demonstration]:
    """The texts end to end, in rows of `length` tokens. Rows overlap by one, so that no token is skipped."""
    stream: list[int] = []
    for text in texts:
        stream += chat.document(text)
        whole = (len(stream) - 1) // (length - 1) * (length - 1)
        yield from (_row(stream[start : start + length]) for start in range(0, whole, length - 1))
        stream = stream[whole:]
    if len(stream) > 1:
        yield _row(stream)


def _row(tokens: list[int]) -> Demonstration:
    return Demonstration([Span.answer(tokens[:1], tokens[1:])])
