"""`dpo`: a policy learns from preferences directly, with its log-ratio to a reference standing in for a reward.

A soft label weights both directions of a pair, as label smoothing does. The reference reads each batch as it comes.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import islice

from charter.data_prep.chat import ChatFormat
from charter.data_prep.records import Preference, Ranking
from charter.data_prep.shelf import Shelf
from charter.training.models.loading import ModelSpec
from charter.training.objectives import Comparison, DpoLoss
from charter.training.roles import Learner
from charter.training.settings import DpoSettings
from charter.training.stages.comparisons import compare, split
from charter.training.stages.fitting import fit
from charter.training.stages.loop import Outcome, Workspace, encode_all
from charter.training.stages.reference import Reference
from charter.training.tree.prefix_tree import Span


def dpo(preferences: Sequence[Preference | Ranking], settings: DpoSettings, workspace: Workspace) -> Outcome:
    model = workspace.models[settings.model]
    reference = Reference(settings, settings.reference, workspace)
    limit = min(settings.max_length, model.context, reference.folder.context)
    encode = partial(compare, span=partial(_answer, chat=model.chat), limit=limit)
    rows, outcome = encode_all(preferences, encode, settings.max_drop_share)
    train, held_out = (Shelf(own.row for own in part) for part in split(rows, settings))

    spec = ModelSpec(model.path, "vocabulary", settings.trainer.dtype, settings.seed)
    policy = Learner(workspace.trainers, "policy", spec, settings.trainer)
    read_reference = reference.load(policy)

    def with_reference(batch: list[Comparison], _: int) -> list[Comparison]:
        totals = (float(own.sum()) for own in read_reference([span for row in batch for span in row.spans]))
        return [replace(row, reference=list(islice(totals, len(row.spans)))) for row in batch]

    fit(policy, DpoLoss(settings.beta), train, held_out, settings, workspace, outcome, with_reference)
    outcome.counts.update(train=len(train), held_out=len(held_out))
    workspace.export(policy)
    return outcome


def _answer(record: Preference | Ranking, place: int, chat: ChatFormat) -> Span:
    ends = place not in record.provenance.get("cut_off", ())
    return Span.answer(*chat.exchange(record.messages, record.responses[place], ends))
