"""`pretrain`: a tokenizer and a small causal transformer from nothing.

Running text is learned token by token. Of a question and its answer only the answer is learned, as in `sft`, and each
batch strings a few exchanges together, so that the model can also answer a chat's second question.
"""

import math
import random
from collections.abc import Iterator, Sequence
from functools import partial

from charter.data_prep.records import Document, Record
from charter.data_prep.shelf import Shelf
from charter.training.checkpoints import atomically
from charter.training.models.folder import ModelFolder
from charter.training.models.loading import ModelSpec
from charter.training.models.scratch import train_tokenizer, write_untrained
from charter.training.objectives import Demonstration, imitation_loss, terms
from charter.training.roles import Learner
from charter.training.settings import PretrainSettings
from charter.training.stages.corpus import windows
from charter.training.stages.fitting import divide, encode_and_split, fit, hold_out
from charter.training.stages.loop import Outcome, Workspace
from charter.training.stages.sft import demonstration
from charter.training.tree.prefix_tree import Span

_CHAIN_ENDS = 0.25
"""The chance that a string of exchanges ends after each one."""


def pretrain(records: Sequence[Record], settings: PretrainSettings, workspace: Workspace) -> Outcome:
    size = sum(len(text.encode()) for text in _texts(records))
    shape, start = settings.dimensions(size), workspace.folder / "untrained"
    if not start.exists():
        with atomically(start) as scratch:
            tokenizer = train_tokenizer(_texts(records), shape.vocabulary)
            write_untrained(scratch, tokenizer, shape, settings.dropout, settings.seed)
    model, limit = ModelFolder(start), min(settings.max_length, shape.context)

    rows, held_out, outcome = Shelf[Demonstration](), Shelf[Demonstration](), Outcome()
    if exchanges := Shelf(record for record in records if not isinstance(record, Document)):
        encode = partial(demonstration, chat=model.chat, limit=limit, all_turns=True)
        rows, held_out, outcome = encode_and_split(exchanges, encode, settings)
    documents = Shelf(record.text for record in records if isinstance(record, Document))
    learned, checked = divide(documents, hold_out(documents, settings))
    rows.extend(windows(learned, model.chat, limit))
    held_out.extend(windows(checked, model.chat, limit))
    outcome.counts["kept"] += len(documents)

    trainer = settings.training(size, math.ceil(len(rows) / settings.trainer.batch_size))
    spec = ModelSpec(start, "vocabulary", trainer.dtype, settings.seed, dropout=True)
    learner = Learner(workspace.trainers, "policy", spec, trainer)
    chain = partial(_chained, limit=limit, end=model.chat.end_of_turn)
    fit(learner, imitation_loss, rows, held_out, settings, workspace, outcome, chain)
    workspace.export(learner)

    outcome.counts["tokens"] = sum(map(terms, rows))
    built = shape.model_copy(update={"vocabulary": model.config.vocab_size})
    outcome.results["chosen"] = built.model_dump(exclude_none=True) | {"lr": trainer.lr, "epochs": trainer.epochs}
    return outcome


def _texts(records: Sequence[Record]) -> Iterator[str]:
    return (text for record in records for text in record.texts)


def _chained(batch: list[Demonstration], seed: int, limit: int, end: int) -> list[Demonstration]:
    """The same answers, most of them after others. The tree computes what comes before only once."""
    rng, rows = random.Random(seed), list[Demonstration]()
    before: list[int] = []
    for row in batch:
        last = row.spans[-1]
        if before and before[-1] == end and len(before) + len(last.tokens) < limit and rng.random() > _CHAIN_ENDS:
            moved = [
                Span.answer([*before, *own.tokens[: len(own.tokens) - own.reads + 1]], own.targets) for own in row.spans
            ]
            row = Demonstration([*rows.pop().spans, *moved])
        rows.append(row)
        before = [*row.spans[-1].tokens, last.targets[-1]]
    return rows
