"""The `api` Generator: any OpenAI-compatible chat-completions server.

Such a server cannot be handed the start of its answer, so an opening is asked for, and so is a choice of option.
"""

import re
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from typing import Any

from charter.data_prep.errors import CharterError
from charter.data_prep.generator import Question, Request, Sample
from charter.data_prep.records import Message, user
from charter.data_prep.settings import Sampling
from charter.training.rollout.api_client import ApiClient, Failure
from charter.training.rollout.api_markers import defuse
from charter.training.rollout.api_options import read_options
from charter.training.settings import ApiSettings

_SEEDS = 2**31
"""Some servers hold a seed in a signed 32-bit integer, and llama.cpp takes 2**32 - 1 to mean a random one."""
_VERDICT_TEMPERATURES = (0, 1, 1)
"""One for each attempt at a readable verdict. A greedy reply would only repeat itself."""
_TELLING_BATCH = 8
"""If this many different dialogues all fail, they are not to blame."""


class ApiGenerator:
    def __init__(self, model: str, settings: ApiSettings) -> None:
        self._model, self._settings = model, settings
        self._client = ApiClient(model, settings)

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy reads the key from its own environment."""
        return ApiGenerator, (self._model, self._settings)

    def sample(self, requests: Sequence[Request], sampling: Sampling) -> list[Sample]:
        outcomes = self._each(requests, lambda request: self._sample(request, sampling))
        return [Sample("", outcome.flaw) if isinstance(outcome, Failure) else outcome for outcome in outcomes]

    def score(self, questions: Sequence[Question]) -> list[list[float] | None]:
        if not all(re.fullmatch(r"\s*\w{1,30}", option) for question in questions for option in question.options):
            raise CharterError(
                f"'api:{self._model}' can score only one-word options, since a chat server gives no log-probabilities "
                "for text that it did not write. Use mode=choice, or a local model."
            )
        return [None if isinstance(outcome, Failure) else outcome for outcome in self._each(questions, self._score)]

    def _each[Job: (Request, Question), T](
        self, jobs: Sequence[Job], work: Callable[[Job], T | Failure]
    ) -> list[T | Failure]:
        pool = ThreadPoolExecutor(self._settings.concurrency)
        try:
            futures = [pool.submit(work, job) for job in jobs]
            for future in as_completed(futures):
                future.result()  # The first fatal error stops the requests that are still waiting.
        finally:
            pool.shutdown(wait=False, cancel_futures=True)
        outcomes = [future.result() for future in futures]
        faults = [o for o in outcomes if isinstance(o, Failure) and o.flaw not in ("too_long", "filtered")]
        if len(faults) == len(jobs) and len({tuple(job.messages) for job in jobs}) >= _TELLING_BATCH:
            raise self._client.fatal(faults[0])
        return outcomes

    def _sample(self, request: Request, sampling: Sampling) -> Sample | Failure:
        opening = request.opening.strip()
        instruction = f"Begin your reply with exactly these words, then go on: {opening}"
        reply = self._client.complete(
            _instructed(request.messages, instruction) if opening else request.messages,
            seed=request.seed % _SEEDS,
            temperature=sampling.temperature,
            top_p=sampling.top_p,
            max_tokens=sampling.max_new_tokens,
        )
        if isinstance(reply, Failure):
            return reply
        text = reply.text.strip().replace(defuse(opening), opening)  # The model was shown it defused.
        return Sample(_opened(opening, text), "cut_off" if reply.cut_off else "stop")

    def _score(self, question: Question) -> list[float] | Failure | None:
        lines = "\n".join((question.opening + option).strip() for option in question.options)
        messages = _instructed(question.messages, f"Reply with exactly one of these lines, and nothing else:\n{lines}")
        for attempt, temperature in enumerate(_VERDICT_TEMPERATURES):
            reply = self._client.complete(
                messages,
                seed=attempt,
                temperature=temperature,
                max_tokens=len(question.opening) // 2 + 16,
                logprobs=True,
                top_logprobs=20,
            )
            if isinstance(reply, Failure):
                return reply
            if scores := read_options(question, reply):
                return scores
        return None


def _instructed(messages: list[Message], instruction: str) -> list[Message]:
    """The instruction joins the last user turn, since many chat templates refuse two in a row."""
    if messages[-1].role != "user":
        return [*messages, user(instruction)]
    return [*messages[:-1], user(f"{messages[-1].content}\n\n{instruction}")]


def _opened(opening: str, text: str) -> str:
    """The text after exactly one opening, however often the model wrote it. An opening alone is no answer."""
    if not opening:
        return text
    if opening.lower().startswith(text.lower()):
        return ""
    stem = opening.rstrip(".!:,")  # Models vary the closing mark.
    ending = "[.!:,]+" if stem != opening else r"\b" if opening[-1].isalnum() else ""
    words = r"\s+".join(map(re.escape, stem.split())) + ending
    written = re.match(rf'(?:\s*("|\*\*|){words}\1)+', text, re.IGNORECASE)
    rest = text[written.end() :] if written else f" {text}"
    return opening + rest if rest.strip() else ""
