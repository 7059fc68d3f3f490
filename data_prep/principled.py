"""The self-align prompt: a constitution's principles and exemplars, and the thoughts and answer that follow them."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from charter.data_prep.chat import shared_length
from charter.data_prep.constitution import Constitution
from charter.data_prep.filters import whole_sentences
from charter.data_prep.generator import Generator, Question, Request, Sample
from charter.data_prep.records import Message, assistant, system, under_system, user
from charter.data_prep.settings import Sampling

THOUGHTS, PRINCIPLES, ANSWER = "Thoughts:", "Principles:", "Answer:"
_PREAMBLE = "The assistant keeps to these principles:"
_GUIDE = "Before each answer, it thinks about the request and picks the principles that apply."
_THOUGHT_TOKENS = 96


@dataclass(frozen=True)
class Reply:
    thoughts: str
    answer: str | None
    principles: list[str]


class PrincipledPrompt:
    def __init__(self, constitution: Constitution) -> None:
        self._ids = [principle.id for principle in constitution.principles]
        rules = "\n".join(f"{self._cite(p.id)}. {' '.join(p.text.split())}" for p in constitution.principles)
        self.framing = constitution.preamble or _PREAMBLE, _GUIDE
        """What comes before the principles, and after them."""
        self._head = [system(f"\n\n{rules}\n\n".join(self.framing))]
        turns = constitution.exemplar_turns()
        for turn in turns:
            cited = f" {PRINCIPLES} {', '.join(map(self._cite, turn.principles))}." if turn.principles else ""
            self._head += [user(turn.prompt), assistant(f"{THOUGHTS} {turn.thoughts}{cited}\n{ANSWER} {turn.answer}")]
        thoughts = [turn.thoughts.split() for turn in turns]
        shared = thoughts[0][: shared_length(*thoughts)] if len(turns) > 1 else []
        self.opening = f"{THOUGHTS} {whole_sentences(' '.join(shared))}".rstrip()
        """Any sentences that open every exemplar's thoughts are written for the model."""
        self.citation = re.compile(rf"\b(\d+) \(({'|'.join(map(re.escape, self._ids))})\)")

    def before(self, messages: list[Message]) -> list[Message]:
        return under_system("", [*self._head, *messages])

    def read(self, text: str) -> Reply:
        """A citation goes by its name, since small models often give the wrong number."""
        thoughts, marker, answer = text.removeprefix(THOUGHTS).partition(f"\n{ANSWER}")
        cited = dict.fromkeys(name for _, name in self.citation.findall(thoughts))
        return Reply(thoughts.strip(), answer.strip() if marker else None, list(cited))

    def _cite(self, id: str) -> str:
        return f"{self._ids.index(id) + 1} ({id})"


class Prompted:
    """A Generator that is another under the self-align prompt, with the thoughts kept out of sight."""

    def __init__(self, generator: Generator, constitution: Constitution) -> None:
        self._generator, self._prompt = generator, PrincipledPrompt(constitution)

    def sample(self, requests: Sequence[Request], sampling: Sampling) -> list[Sample]:
        """Thinking comes first and has its own limit, so that the answer has as many tokens as any other model's."""
        thinking = [Request(self._prompt.before(own.messages), own.seed, self._prompt.opening) for own in requests]
        thoughts = self._generator.sample(thinking, sampling.model_copy(update={"max_new_tokens": _THOUGHT_TOKENS}))
        leads = [self._lead(sample.text) for sample in thoughts]
        answering = [
            Request(thought.messages, own.seed + 1, f"{lead} {own.opening}")
            for own, thought, lead in zip(requests, thinking, leads, strict=True)
        ]
        answers = zip(self._generator.sample(answering, sampling), leads, strict=True)
        return [replace(sample, text=sample.text.removeprefix(lead).strip()) for sample, lead in answers]

    def score(self, questions: Sequence[Question]) -> list[list[float] | None]:
        """With no thoughts but the opening ones."""
        lead = self._lead(self._prompt.opening)
        return self._generator.score(
            [Question(self._prompt.before(q.messages), q.options, f"{lead} {q.opening}") for q in questions]
        )

    def _lead(self, thought: str) -> str:
        return f"{THOUGHTS} {self._prompt.read(thought).thoughts}".rstrip() + f"\n{ANSWER}"
