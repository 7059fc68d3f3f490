"""A model read through a prefix tree: a policy gives token log-probabilities, and a scorer gives scalars."""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint
from transformers import PreTrainedModel

from charter.training import defaults
from charter.training.models.projection import Packed, project
from charter.training.tree.attention import TreeAttention, hidden_states
from charter.training.tree.prefix_tree import PrefixTree, Span

FILLER = [Span.answer([0], [0])]
"""Run, and ignored, by a rank that has no work when the others do."""

Detail = Literal["entropy", "likeliest"] | None
"""What else to read from a policy: its entropy, or whether each target is its likeliest token."""


class Reading(NamedTuple):
    """One number for each position that the spans read, span after span."""

    values: Tensor  # [reads] log-probabilities from a policy, scores from a scorer
    detail: Tensor | None = None  # [reads], without gradient


def tempered(logits: Tensor, temperature: float) -> Tensor:
    """In float32."""
    return logits.float() if temperature == 1 else logits.float() / temperature


class VocabularyHead(nn.Module):
    """Projects hidden states through the vocabulary a chunk at a time, so that all the logits never exist at once.

    The loop is inside a module that holds the weight because ZeRO-3 gathers a weight only for a module's call, and
    every rank must make the same number of calls.
    """

    def __init__(self, model: PreTrainedModel) -> None:
        super().__init__()
        head, self._size = model.get_output_embeddings(), model.config.vocab_size
        self.packed = head if isinstance(head, Packed) else None
        self.weight: Any = None if self.packed else head.weight

    def forward(self, hidden: Tensor, targets: Tensor, temperature: float, detail: Detail) -> tuple[Tensor, ...]:
        """hidden [reads, width], targets [reads] -> log-probabilities [reads] and, if asked, the detail [reads]."""
        rows = max(1, defaults.LOGITS_PER_CHUNK // self._size)
        chunks = list(zip(hidden.split(rows), targets.split(rows), strict=True))
        # Backward recomputes each chunk's logits, except the last one's, which it needs first.
        outputs = [checkpoint(self._chunk, *chunk, temperature, detail, use_reentrant=False) for chunk in chunks[:-1]]
        outputs.append(self._chunk(*chunks[-1], temperature, detail))
        return tuple(torch.cat(parts) for parts in zip(*outputs, strict=True))

    def logits(self, hidden: Tensor) -> Tensor:
        return self.packed(hidden) if self.packed else project(hidden, self.weight)

    def _chunk(self, hidden: Tensor, targets: Tensor, temperature: float, detail: Detail) -> tuple[Tensor, ...]:
        logprobs = tempered(self.logits(hidden), temperature).log_softmax(-1)
        chosen = logprobs.gather(1, targets[:, None])[:, 0]
        if not detail:
            return (chosen,)
        if detail == "likeliest":
            return chosen, (chosen.detach() == logprobs.detach().amax(-1)).float()
        return chosen, -logprobs.detach().exp().mul_(logprobs.detach()).sum(-1)


class ScoreHead(nn.Module):
    """Scores in float32, since bfloat16 would round away the small gaps between them."""

    def __init__(self, model: PreTrainedModel) -> None:
        super().__init__()
        self.weight, self._config = model.score.weight, model.config

    def forward(self, hidden: Tensor) -> Tensor:
        """hidden [reads, width] -> centred scores [reads]."""
        return hidden.float() @ self.weight[0].float() - getattr(self._config, "score_offset", 0)


class Network(nn.Module):
    def __init__(self, model: PreTrainedModel) -> None:
        super().__init__()
        self.model = model
        self.head = ScoreHead(model) if hasattr(model, "score") else VocabularyHead(model)

    def forward(self, spans: Sequence[Span], temperature: float = 1, detail: Detail = None) -> Reading:
        device = self.model.device
        tree = PrefixTree()
        branches = [tree.add(span.tokens) for span in spans]
        attention = TreeAttention(branches, device)
        hidden = hidden_states(
            self.model.base_model, torch.tensor(tree.tokens, device=device), attention.positions, attention
        )
        reads = [node for span, branch in zip(spans, branches, strict=True) for node in branch.path[-span.reads :]]
        hidden = hidden.index_select(0, torch.tensor(reads, device=device))
        if isinstance(self.head, ScoreHead):
            return Reading(self.head(hidden))
        targets = torch.tensor([token for span in spans for token in span.targets], device=device)
        return Reading(*self.head(hidden, targets, temperature, detail))
