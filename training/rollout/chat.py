"""The Generator around a token engine: messages in, and text or scores out."""

import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from jinja2 import TemplateError

from charter.data_prep.generator import Question, Request, Sample
from charter.data_prep.settings import Sampling
from charter.training.models.folder import ModelFolder
from charter.training.models.weights import Bucket
from charter.training.tree.prefix_tree import Span

Stops = Callable[[list[int]], bool]
"""Whether the tokens drawn so far end an answer."""


@dataclass
class Completion:
    """A prompt, and the tokens drawn after it so far."""

    prompt: list[int]
    limit: int
    rng: random.Random
    tokens: list[int] = field(default_factory=list)
    logprobs: list[float] = field(default_factory=list)
    stopped: bool = False


class TokenEngine(Protocol):
    def complete(self, completions: Sequence[Completion], sampling: Sampling, stops: Stops) -> None:
        """Draw tokens for each completion until `stops` says so or it reaches its limit."""

    def score(self, spans: Sequence[Span]) -> list[list[float]]:
        """The log-probability of each span's targets."""

    def load_weights(self, bucket: Bucket) -> None:
        """Replace these weights, keep the others, and forget whatever the old ones computed."""

    def sleep(self) -> None:
        """Leave the device to others, until the next call."""


class ChatGenerator:
    """Only `Sampling` shapes the distribution. A model's generation config gives its stop tokens and nothing else."""

    def __init__(self, folder: ModelFolder, engine: TokenEngine) -> None:
        self._folder, self._chat, self._engine = folder, folder.chat, engine
        self._version = 0

    def sample(self, requests: Sequence[Request], sampling: Sampling) -> list[Sample]:
        started = [self._start(request, sampling) for request in requests]
        self._engine.complete([item for item in started if isinstance(item, Completion)], sampling, self._stops)
        return [
            self._finish(request, item) if isinstance(item, Completion) else item
            for request, item in zip(requests, started, strict=True)
        ]

    def score(self, questions: Sequence[Question]) -> list[list[float] | None]:
        spans = [self._spans(question) for question in questions]
        scores = iter(self._engine.score([span for options in spans for span in options]))
        return [
            [sum(logprob * own.discount**place for place, logprob in enumerate(next(scores))) for _ in options] or None
            for own, options in zip(questions, spans, strict=True)
        ]

    def load_weights(self, bucket: Bucket, version: int) -> None:
        self._engine.load_weights(bucket)
        self._version = version

    def sleep(self) -> None:
        self._engine.sleep()

    def _start(self, request: Request, sampling: Sampling) -> Completion | Sample:
        try:
            prompt = self._chat.prompt(request.messages, request.opening.rstrip())
        except TemplateError:
            return Sample("", "template_refused")
        limit = min(sampling.max_new_tokens, self._folder.context - len(prompt))
        return Completion(prompt, limit, random.Random(request.seed)) if limit > 0 else Sample("", "too_long")

    def _stops(self, tokens: list[int]) -> bool:
        text = self._chat.stop_text
        return tokens[-1] in self._folder.stop_ids or bool(text and text in self._chat.decode(tokens[-len(text) :]))

    def _finish(self, request: Request, completion: Completion) -> Sample:
        tokens = completion.tokens[:-1] if completion.tokens[-1] in self._folder.stop_ids else completion.tokens
        # Decoded on their own, the tokens could lose the space that joins them to the opening.
        lead = completion.prompt[-4:]
        written = self._chat.decode(lead + tokens)[len(self._chat.decode(lead)) :]
        if self._chat.stop_text:
            written = written.partition(self._chat.stop_text)[0]
        return Sample(
            text=(request.opening.rstrip() + written).strip() if written.strip() else "",
            finish="stop" if completion.stopped else "cut_off",
            prompt_ids=completion.prompt,
            token_ids=completion.tokens,
            logprobs=completion.logprobs,
            version=self._version,
        )

    def _spans(self, question: Question) -> list[Span]:
        """A span for each option, or none at all if the model cannot read every one."""
        try:
            context, options = self._chat.options(question.messages, question.opening, question.options)
        except TemplateError:
            return []
        fits = len(context) + max(map(len, options)) <= self._folder.context
        return [Span.answer(context, option) for option in options] if fits else []
