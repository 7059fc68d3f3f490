"""The native `TokenEngine`, with continuous batching and shared prefixes."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence

import torch
from transformers import PreTrainedModel

from charter.data_prep.chat import shared_length
from charter.data_prep.settings import Sampling
from charter.training import hardware
from charter.training.models.networks import VocabularyHead, tempered
from charter.training.models.projection import load_weight, tune_for_decoding
from charter.training.models.weights import Bucket, unpack
from charter.training.rollout.chat import Completion, Stops
from charter.training.rollout.decoding import DecodeBatch, rows_on
from charter.training.rollout.prefix_cache import PrefixCache
from charter.training.rollout.rows import whole_pages
from charter.training.rollout.sampler import draw
from charter.training.tree.prefix_tree import Span

_CACHED_ROWS = 16
_STEM_SLACK = 16
"""Shared tokens that each row may hold for itself, so that the rest can be read in place."""


class Engine:
    def __init__(self, model: PreTrainedModel, max_batch: int, cache_bytes: Callable[[], int]) -> None:
        """`cache_bytes` is asked at every waking, because trainers on the same device grow after their first step."""
        self.model = model.eval().requires_grad_(False)
        tune_for_decoding(model)
        hardware.release_memory()  # What the weights held before they were packed.
        self._max_batch, self._cache_bytes = max_batch, cache_bytes
        self._cache: PrefixCache | None = None

    def sleep(self) -> None:
        """Forget every cached prefix and leave the device to others, until the next call."""
        self._cache = None
        self.model.to("cpu")
        hardware.release_memory()

    def forget(self) -> None:
        if self._cache:
            self._cache.clear()

    def load_weights(self, bucket: Bucket) -> None:
        self._cache = None
        for name, weight in unpack(bucket, self.model.dtype).items():
            load_weight(self.model, name, weight)

    @torch.inference_mode()
    def score(self, spans: Sequence[Span]) -> list[list[float]]:
        cache, head = self._wake()
        order = sorted(range(len(spans)), key=lambda index: list(spans[index].tokens))
        scores: list[list[float]] = [[] for _ in spans]
        for wave in cache.prefill([spans[index].tokens for index in order]):
            read = [(order[place], path[-spans[order[place]].reads :]) for place, path in wave]
            targets = torch.tensor([token for index, _ in read for token in spans[index].targets])
            hidden = cache.hidden[[node for _, nodes in read for node in nodes]]
            (logprobs,) = head(hidden, targets.to(hidden.device), 1, None)
            for (index, _), part in zip(read, logprobs.cpu().split([len(nodes) for _, nodes in read]), strict=True):
                scores[index] = part.tolist()
        return scores

    @torch.inference_mode()
    def complete(self, completions: Sequence[Completion], sampling: Sampling, stops: Stops) -> None:
        if completions:
            trunk = shared_length(*(completion.prompt[:-1] for completion in completions))
            for band in _bands(completions, trunk):
                self._complete_band(deque(band), trunk, sampling, stops)

    def _complete_band(self, waiting: deque[Completion], trunk: int, sampling: Sampling, stops: Stops) -> None:
        cache, head = self._wake()
        (((_, nodes),),) = cache.prefill([waiting[0].prompt[:trunk]])
        if (stem := cache.stem(waiting[0].prompt[:trunk])) and trunk - stem <= _STEM_SLACK:
            trunk, states = stem, cache.states[:, :, :, :stem]  # A view, where a list of nodes makes a copy.
        else:
            states = cache.states[:, :, :, nodes]
        trunk -= trunk % rows_on(states.device).trunk_multiple
        length = _row_length(waiting[0], trunk)
        rows = max(1, min(self._max_batch, len(waiting), len(cache.hidden) // whole_pages(length)))
        batch = DecodeBatch(self.model, states[:, :, :, :trunk], rows, length, cache.for_rows)
        running: list[Completion] = []
        while waiting or running:
            # Admitting costs a pass over all the weights, so it waits until it can fill several rows.
            if waiting and (free := rows - len(running)) >= min(len(waiting), max(1, rows // 8)):
                admitted = [waiting.popleft() for _ in range(min(free, len(waiting)))]
                for wave in cache.prefill([completion.prompt for completion in admitted]):
                    for _, path in wave:
                        own = torch.tensor(path[trunk:], device=states.device)
                        batch.add(cache.states.index_select(3, own), cache.hidden[own])
                running += admitted

            _draw_next(running, head.logits(batch.last_hidden()), sampling)
            for row in reversed(range(len(running))):
                completion = running[row]
                completion.stopped = stops(completion.tokens)
                if completion.stopped or len(completion.tokens) == completion.limit:
                    cache.keep(completion.prompt + completion.tokens[:-1], *batch.row(row))
                    batch.remove(row)
                    running[row] = running[-1]
                    running.pop()
            if running:
                batch.advance([completion.tokens[-1] for completion in running])

    def _wake(self) -> tuple[PrefixCache, VocabularyHead]:
        if self._cache is None:
            with torch.inference_mode(False):  # Its weights must stay writable.
                self.model.to(hardware.device())
            # Half of the memory is for the prefix cache, and half for the rows being decoded.
            self._cache = PrefixCache(self.model, self._cache_bytes() // 2)
        return self._cache, VocabularyHead(self.model)


def _draw_next(running: list[Completion], logits: torch.Tensor, sampling: Sampling) -> None:
    """On a CPU, a few rows at a time, so that the passes over their probabilities stay in its cache."""
    rows = _CACHED_ROWS if logits.is_cpu else len(running)
    for start in range(0, len(running), rows):
        some, own = running[start : start + rows], tempered(logits[start : start + rows], sampling.temperature or 1)
        if sampling.temperature == 0:
            chosen, tokens = own.log_softmax(-1).max(-1)
        else:
            uniform = torch.tensor([completion.rng.random() for completion in some], dtype=torch.float64)
            tokens, chosen = draw(own, uniform, sampling.top_p)
        for completion, token, logprob in zip(some, tokens.tolist(), chosen.tolist(), strict=True):
            completion.tokens.append(token)
            completion.logprobs.append(logprob)


def _row_length(completion: Completion, trunk: int) -> int:
    return len(completion.prompt) - trunk + completion.limit


def _bands(completions: Sequence[Completion], trunk: int) -> Iterator[list[Completion]]:
    """Longest first, in groups within a factor of three, so that one long prompt does not widen every row."""
    band: list[Completion] = []
    for completion in sorted(completions, key=lambda c: (-_row_length(c, trunk), c.prompt)):
        if band and 3 * _row_length(completion, trunk) < _row_length(band[0], trunk):
            yield band
            band = []
        band.append(completion)
    yield band
