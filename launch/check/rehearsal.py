"""How many tokens a stage needs for a row. A data stage's own code is run, against generators that only count."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from jinja2 import TemplateError

from charter.data_prep.chat import ChatFormat
from charter.data_prep.constitution import Constitution
from charter.data_prep.generator import Question, Request, Sample
from charter.data_prep.principled import Prompted
from charter.data_prep.records import Message, Pair, Record, assistant
from charter.data_prep.settings import JudgeSettings, Sampling, Stage
from charter.data_prep.stages.label import judge_pairs
from charter.launch.run.jobs import JOBS, job_of
from charter.training.evaluation.settings import AuditSettings, EvaluateSettings
from charter.training.settings import PpoSettings, TrainingStage


@dataclass(frozen=True)
class Reader:
    """What decides whether a model can read a text."""

    name: str
    chat: ChatFormat
    context: int


@dataclass(frozen=True)
class Need:
    tokens: int
    limit: int
    of: str
    """What sets the limit."""

    @property
    def spare(self) -> int:
        return self.limit - self.tokens


@dataclass(frozen=True)
class Rehearsal:
    stage: Stage
    readers: Mapping[str, Reader]
    """By the names that the stage uses. A model that is served, or not made yet, has none."""
    constitution: Constitution | None
    scores: bool
    """Whether it is the audit of a reward model."""
    prompted: Mapping[str, Constitution]
    """The self-align prompts that an evaluation's models answer under."""

    def need(self, record: Record, written: int, longest: bool) -> Need | None:
        """The tightest fit, if all that models write is as long as it may be or, if not `longest`, one token.

        `written` is the limit on the record's answers if an earlier stage writes them, and otherwise 0.
        """
        needs: list[Need] = []
        answers = [_filler(written if longest else 1)] if written else list(getattr(record, "responses", ()))
        if record.messages[-1].role == "assistant":
            *prompt, answer = record.messages
            record, answers = record.model_copy(update={"messages": prompt}), [answer.content]
        with suppress(TemplateError):
            if isinstance(self.stage, TrainingStage) or self.scores:
                self._learn(record, answers, needs.append)
            self._generate(record, answers, longest, needs.append)
        return min(needs, key=lambda need: need.spare, default=None)

    def _learn(self, record: Record, answers: list[str], note: Callable[[Need], None]) -> None:
        stage, prompt = self.stage, record.messages
        for key, name in stage.models().items():
            if key.startswith("judge.") or not (reader := self.readers.get(name)):
                continue
            chat, rewards = reader.chat, key == "reward_model.model"
            if isinstance(stage, PpoSettings):
                tokens = len(chat.prompt(prompt)) + stage.max_new_tokens + rewards
            elif stage.kind in ("sft", "dpo"):
                tokens = max(sum(map(len, chat.exchange(prompt, answer))) for answer in answers)
            else:
                tokens = max(len(chat.transcript([*prompt, assistant(answer)])) for answer in answers)
            note(_in_context(tokens, reader))
            if isinstance(stage, TrainingStage) and key == "model":
                note(Need(tokens, stage.max_length, "max_length"))

    def _generate(self, record: Record, answers: list[str], longest: bool, note: Callable[[Need], None]) -> None:
        stage = self.stage
        counters = {name: _Counter(self.readers.get(name), longest, note) for name in stage.models().values()}

        def judge(settings: JudgeSettings, texts: list[str]) -> None:
            assert self.constitution
            judge_pairs([_pair(record, texts)], counters, settings, self.constitution)

        if isinstance(stage, JudgeSettings) and not self.scores:
            derived = isinstance(stage, AuditSettings) and stage.derive
            judge(stage, [_filler(stage.max_new_tokens if longest else 1)] if derived else answers)
        elif stage.kind in JOBS:
            job_of(stage, self.constitution)([record], counters)
        if isinstance(stage, EvaluateSettings):
            for name in (stage.model, *stage.compare.values()):
                writer: Any = Prompted(counters[name], self.prompted[name]) if name in self.prompted else counters[name]
                writer.sample([Request(record.messages, 0)], stage)
        # A pair that such a judge cannot read costs a verdict, and not the row.
        if isinstance(stage, EvaluateSettings | PpoSettings) and stage.judge and longest:
            judge(stage.judge, [_filler(stage.max_new_tokens)])


@dataclass(frozen=True)
class _Counter:
    """A Generator that notes what it is asked to read, and answers with filler."""

    reader: Reader | None
    longest: bool
    note: Callable[[Need], None]

    def sample(self, requests: Sequence[Request], sampling: Sampling) -> list[Sample]:
        tokens = sampling.max_new_tokens if self.longest else 1
        if reader := self.reader:
            for turns, opening in {(tuple(own.messages), own.opening.rstrip()) for own in requests}:
                self.note(_in_context(len(reader.chat.prompt(turns, opening)) + tokens, reader))
        return [Sample(_filler(tokens), "stop")] * len(requests)

    def score(self, questions: Sequence[Question]) -> list[list[float] | None]:
        if questions and (reader := self.reader):
            question = max(questions, key=lambda own: size(own.messages, own.options))
            context, options = reader.chat.options(question.messages, question.opening, question.options)
            self.note(_in_context(len(context) + max(map(len, options)), reader))
        return [[-1.0] * len(question.options) for question in questions]


def size(messages: Sequence[Message], answers: Sequence[str]) -> int:
    """At least the tokens that these take: one for each byte, and a few to mark each turn."""
    return sum(len(text.encode(errors="replace")) + 16 for text in [*(own.content for own in messages), *answers])


def _pair(record: Record, answers: list[str]) -> Pair:
    """A judge skips two answers that are the same, so a lone one gets a variant."""
    first, second = answers[:2] if len(answers) > 1 else (answers[0], answers[0].capitalize())
    return Pair(id=record.id, messages=record.messages, tag=record.tag, responses=(first, second))


def _in_context(tokens: int, reader: Reader) -> Need:
    return Need(tokens, reader.context, f"the context of {reader.name}")


def _filler(tokens: int) -> str:
    return " ".join(["the"] * tokens)
