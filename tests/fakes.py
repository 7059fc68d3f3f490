"""Hand-written stand-ins for a language model, and small inputs for the data stages."""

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
