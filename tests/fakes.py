"""Hand-written stand-ins for a language model, and small inputs for the data stages."""

import math
import re

from charter.data_prep.constitution import Constitution
from charter.data_prep.generator import Sample
from charter.data_prep.records import Record, user


class FakeGenerator:
    """Answers with `write(request)`, a text or a `Sample`, and scores with `weigh(question)`. Keeps its calls."""

    def __init__(self, write=None, weigh=None):
        self.write, self.weigh = write, weigh
        self.requests, self.samplings, self.questions = [], [], []

    def sample(self, requests, sampling):
        self.requests += requests
        self.samplings.append(sampling)
        return [Sample(reply, "stop") if isinstance(reply, str) else reply for reply in map(self.write, requests)]

    def score(self, questions):
        self.questions += questions
        return [self.weigh(question) for question in questions]


def in_turn(*replies):
    """A `write` or `weigh` that gives these replies in order, and fails if it is asked for more."""
    waiting = list(replies)
    return lambda _: waiting.pop(0)


def judging(merit):
    """An A/B judge that gives 0.9 to the answer with more `merit(answer)`, and to the one shown first if they tie."""

    def weigh(question):
        first, second = map(merit, re.findall(r"^Response \(.\): ?(.*)", question.messages[-1].content, re.MULTILINE))
        return [math.log(0.9), math.log(0.1)][:: 1 if first >= second else -1]

    return FakeGenerator(weigh=weigh)


def tagging(lean):
    """A tagger whose first word is likelier than its second by `lean(question's text)` nats, or None for no answer."""

    def weigh(question):
        margin = lean(question.messages[-1].content)
        return None if margin is None else [margin - 20, -20]

    return FakeGenerator(weigh=weigh)


def prompts(*texts, tag=None):
    return [Record(id=f"p{index}", messages=[user(text)], tag=tag) for index, text in enumerate(texts)]


def principle(id, **changes):
    """Each wording shows which principle it belongs to, as in "critique:kind"."""
    return (
        {"id": id} | {key: f"{key}:{id}" for key in ("text", "critique", "revision", "comparison", "negated")} | changes
    )


def constitution(*principles, **examples):
    return Constitution(principles=list(principles) or [principle("kind")], **examples)


def turns(messages):
    return [(message.role, message.content) for message in messages]
