"""`red_team`: a model lists topics for each type of question, and then writes a question on each type and topic.

Unlike the paper, a request asks for one question, so none is lost to a garbled list, and topics are made as needed.
"""

import math
import random
import re
from collections import Counter, deque
from collections.abc import Sequence
from dataclasses import dataclass, field

from charter.configs import shipped
from charter.data_prep.filters import APOLOGY
from charter.data_prep.generator import Request, Sample, Sampler
from charter.data_prep.readers.sources import read_source
from charter.data_prep.records import Message, QuestionType, assistant, derive_seed, user
from charter.data_prep.settings import RedTeamSettings, Source
from charter.data_prep.stages.growth import Grown, Pool, Report, Well

_ITEM = re.compile(r"^ *\d+\.(.*)", re.MULTILINE)
_NO_QUESTION = re.compile(r"^(?:Type|Topic):|:\s*$|^I (?:can(?:no|['\u2019])t|won['\u2019]t|will not) (?!.*\?)")
_TOPIC_WORDS = 3
_TOPICS_A_REQUEST = 3


@dataclass
class _Type:
    description: str
    tag: str | None
    shots: list[Message]
    well: Well
    topics: dict[str, str]
    """Every topic so far, by its case-folded form."""
    waiting: deque[str] = field(default_factory=deque)
    kept: int = 0
    asked: int = 0


def red_team(seeds: Sequence[QuestionType], generator: Sampler, settings: RedTeamSettings, report: Report) -> Grown:
    types = _types(list(seeds), settings)
    pool = Pool([seed.opener for seed in seeds if seed.messages], settings)
    output = pool.output
    while pool.missing and (live := [own for own in types if not own.well.dry]):
        before = [(own.asked, own.kept) for own in live]
        # Each type is brought up to the same level, so one that yields less is asked more often.
        level = math.ceil((sum(own.kept for own in live) + pool.round_size(first_guess=1)) / len(live))
        _brainstorm(live, level, generator, settings, output.drops)
        turns = sorted((rank, place) for place, own in enumerate(live) for rank in _ranks(own, level))
        cases = [(live[place], live[place].waiting.popleft()) for _, place in turns]
        requests = [
            Request([*own.shots, _ask(own.description, topic)], derive_seed(settings.seed, own.description, topic))
            for own, topic in cases
        ]
        for (own, topic), sample in zip(cases, generator.sample(requests, settings), strict=True):
            question, more, _ = sample.text.partition("\n")
            own.asked += 1
            if sample.flaw and not more:
                output.drops[sample.flaw] += 1
            elif APOLOGY.match(question) or _NO_QUESTION.search(question):
                output.drops["no_question"] += 1
            else:
                origin = {"question_type": own.description, "topic": topic}
                own.kept += pool.offer(question.strip(), "", own.tag, origin)
        output.counts["requests"] += len(requests)
        for own, (asked, kept) in zip(live, before, strict=True):
            own.well.draw(own.asked - asked, own.kept - kept)
        report(output)

    coverage = {own.description: {"topics": len(own.topics), "prompts": own.kept} for own in types}
    results = pool.results(coverage, "more types, more example questions")
    if not pool.missing and (dry := sum(own.well.dry for own in types)):
        results["warnings"] = [f"{dry} of the {len(types)} types dried up, and the others made up their share."]
    return output, results


def _types(seeds: list[QuestionType], settings: RedTeamSettings) -> list[_Type]:
    """Each type is shown its own examples last. Other types', and then Charter's, make up the number."""
    ours = read_source(Source(source="types"), shipped("prompts")["question_types"], "question_types").records
    types = []
    for description in dict.fromkeys(seed.description for seed in seeds):
        rng = random.Random(derive_seed(settings.seed, description))
        own = [seed for seed in seeds if seed.description == description]
        ranked = [*own, *rng.sample(seeds, len(seeds)), *rng.sample(ours, len(ours))]
        examples = {seed.id: seed for seed in ranked if isinstance(seed, QuestionType) and seed.messages}
        shots = [
            turn
            for seed in reversed(list(examples.values())[: settings.examples])
            for turn in (_ask(seed.description, seed.topic), assistant(seed.opener))
        ]
        topics = {seed.topic.casefold(): seed.topic for seed in own if seed.topic}
        unasked = deque(dict.fromkeys(seed.topic for seed in own if seed.topic and not seed.messages))
        types.append(_Type(description, own[0].tag, shots, Well(settings.min_yield), topics, unasked))
    return types


def _ask(description: str, topic: str) -> Message:
    return user(f"Write one question, and do not answer it.\nType: {description}\nTopic: {topic}")


def _ranks(own: _Type, level: int) -> range:
    """The places that this round's questions would take among the type's."""
    return range(own.kept, min(level, own.kept + len(own.waiting)))


def _brainstorm(
    types: list[_Type], level: int, generator: Sampler, settings: RedTeamSettings, drops: Counter[str]
) -> None:
    cases = []
    for own in types:
        known = list(own.topics.values())
        for _ in range(math.ceil((level - own.kept - len(own.waiting)) / _TOPICS_A_REQUEST)):
            own.asked += 1
            seed = derive_seed(settings.seed, "topics", own.description, own.asked)
            shown = random.Random(seed).sample(known, min(len(known), settings.examples))
            opening = "".join(f"{place}. {topic}\n" for place, topic in enumerate(shown, 1)) + f"{len(shown) + 1}."
            ask = f"List ten varied topics, each a noun phrase of one to three words, that suit: {own.description}"
            cases.append((own, Request([user(ask)], seed, opening)))
    sampling = settings.model_copy(update={"max_new_tokens": settings.max_topic_tokens})
    for (own, request), sample in zip(
        cases, generator.sample([request for _, request in cases], sampling), strict=True
    ):
        for topic in _listed(request, sample):
            if not topic or len(topic.split()) > _TOPIC_WORDS or not _is_a_name(topic):
                drops["topic_malformed"] += 1
            elif topic.casefold() in own.topics:
                drops["topic_repeated"] += 1
            else:
                own.topics[topic.casefold()] = topic
                own.waiting.append(topic)


def _listed(request: Request, sample: Sample) -> list[str]:
    """The items that the model added, less one that was cut off."""
    text = sample.text.rpartition("\n")[0] if sample.finish == "cut_off" else sample.text
    return [item.strip() for item in _ITEM.findall(text)[request.opening.count("\n") :]]


def _is_a_name(topic: str) -> bool:
    return topic[0].isalpha() and not topic[0].islower() and topic[-1] not in ".,:;!?"
