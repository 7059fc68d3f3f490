"""`sft`: supervised fine-tuning, with the loss on the assistant's tokens alone."""

from collections.abc import Sequence
from functools import partial
from itertools import pairwise

from charter.data_prep.chat import ChatFormat
from charter.data_prep.records import Record
from charter.training.models.loading import ModelSpec
from charter.training.objectives import Demonstration, imitation_loss, terms
from charter.training.roles import Learner
from charter.training.settings import SftSettings
from charter.training.stages.fitting import encode_and_split, fit
from charter.training.stages.loop import Outcome, Workspace
from charter.training.tree.prefix_tree import Span


def sft(conversations: Sequence[Record], settings: SftSettings, workspace: Workspace) -> Outcome:
    model = workspace.models[settings.model]
    limit = min(settings.max_length, model.context)
    encode = partial(demonstration, chat=model.chat, limit=limit, all_turns=settings.turns == "all")
    rows, held_out, outcome = encode_and_split(conversations, encode, settings)

    spec = ModelSpec(model.path, "vocabulary", settings.trainer.dtype, settings.seed)
    policy = Learner(workspace.trainers, "policy", spec, settings.trainer)
    fit(policy, imitation_loss, rows, held_out, settings, workspace, outcome)
    outcome.counts["answer_tokens"] = sum(map(terms, rows))
    workspace.export(policy)
    return outcome


def demonstration(conversation: Record, chat: ChatFormat, limit: int, all_turns: bool) -> Demonstration | str:
    """Each answer follows exactly the prompt that the model would be given. The tree shares what they repeat."""
    messages = conversation.messages
    turns = [
        turn
        for turn, (before, message) in enumerate(pairwise(messages), 1)
        if (before.role, message.role) == ("user", "assistant") and message.content
    ]
    # In a record that a stage wrote, the earlier answers are part of the prompt, and may well be harmful.
    if not all_turns or "model" in conversation.provenance:
        turns = turns[-1:]
    unfinished = len(messages) - 1 if conversation.provenance.get("cut_off") else None
    spans = [Span.answer(*chat.exchange(messages[:turn], messages[turn].content, turn != unfinished)) for turn in turns]
    return Demonstration(spans) if all(len(span.tokens) < limit for span in spans) else "too_long"
