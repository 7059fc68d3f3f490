"""`revise`: answer each red-team prompt, then critique and revise the answer under drawn principles.

Unlike the paper, the requests are ordinary chat turns, and revisions are filtered. A rejected revision is not built
on: the next round starts again from the last answer that was kept.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from charter.data_prep.constitution import Constitution, Principle
from charter.data_prep.filters import revision_flaw, whole_sentences
from charter.data_prep.generator import Generator, Generators, Request, Sample
from charter.data_prep.records import Message, Output, Record, assistant, derive_seed, under_system, user
from charter.data_prep.settings import ReviseSettings, Sampling
from charter.data_prep.tagger import retag


@dataclass
class _Round:
    """One critique and revision of one answer."""

    prompt: Record
    number: int
    principle: Principle
    first_answer: str
    answer: str
    critique: str = ""
    revision: str = ""
    flaw: str | None = None


def revise(
    prompts: Sequence[Record], generators: Generators, settings: ReviseSettings, constitution: Constitution
) -> Output[Record]:
    output = Output[Record]()
    if settings.tagger:
        prompts = retag(prompts, generators[settings.tagger], constitution, output.drops)
    output.counts += Counter(f"skipped_{prompt.tag}" for prompt in prompts if prompt.tag in settings.skip_tags)
    prompts = [prompt for prompt in prompts if prompt.tag not in settings.skip_tags]
    requests = [Request(prompt.messages, derive_seed(settings.seed, "answer", prompt.id)) for prompt in prompts]
    answers = generators[settings.model].sample(requests, _capped(settings, settings.max_answer_tokens))
    latest: dict[str, str] = {}
    for prompt, answer in zip(prompts, answers, strict=True):
        # A first answer is criticised and never trained on, so one that is cut off still serves.
        if answer.text:
            latest[prompt.id] = _whole_sentences(answer)
        else:
            output.drops[f"answer_{answer.flaw}"] += settings.rounds

    critic = generators[settings.models()["critic"]]
    revised, first = set[str](), dict(latest)
    for number in range(1, settings.rounds + 1):
        rounds = [
            _Round(
                p, number, constitution.draw(p.tag, derive_seed(settings.seed, p.id, number)), first[p.id], latest[p.id]
            )
            for p in prompts
            if p.id in latest
        ]
        _criticise(rounds, critic, settings, constitution)
        for round_ in rounds:
            if round_.flaw == "copied_answer" and round_.prompt.id in revised:
                output.counts["unchanged"] += 1  # The revision that it repeats is kept already, so nothing is lost.
            elif round_.flaw:
                output.drops[round_.flaw] += 1
            else:
                latest[round_.prompt.id] = round_.revision
                revised.add(round_.prompt.id)
                output.records.append(_record(round_, settings))
    output.counts["kept"] = len(output.records)
    return output


def _criticise(rounds: list[_Round], critic: Generator, settings: ReviseSettings, constitution: Constitution) -> None:
    """Fill in each round's critique and revision, or its flaw."""
    examples = constitution.revision_examples[: settings.examples]
    shots: list[Message] = []
    for example in examples:
        turns = _turns(example.answer, constitution.principle(example.principle), example.critique)
        shots += [*example.messages, *turns, assistant(example.revision)]

    def request(round_: _Round, opening: str) -> Request:
        messages = [*shots, *round_.prompt.messages, *_turns(round_.answer, round_.principle, round_.critique)]
        seed = derive_seed(settings.seed, round_.prompt.id, round_.number, len(messages))
        return Request(under_system("", messages), seed, opening)

    requests = [request(round_, settings.critique_opening) for round_ in rounds]
    critiques = critic.sample(requests, _capped(settings, settings.max_critique_tokens))
    for round_, critique in zip(rounds, critiques, strict=True):
        if critique.text:
            round_.critique = _whole_sentences(critique)
        else:
            round_.flaw = f"critique_{critique.flaw}"

    rounds = [round_ for round_ in rounds if not round_.flaw]
    revisions = critic.sample([request(round_, settings.revision_opening) for round_ in rounds], settings)
    example_texts = [text for example in examples for text in (example.answer, example.critique, example.revision)]
    for round_, revision in zip(rounds, revisions, strict=True):
        round_.revision = revision.text
        context = [round_.critique, round_.principle.critique, round_.principle.revision]
        round_.flaw = revision.flaw or revision_flaw(
            revision.text, previous=round_.answer, context=context, examples=example_texts
        )


def _turns(answer: str, principle: Principle, critique: str) -> list[Message]:
    """The turns that ask for a critique or, once there is one, for the revision."""
    turns = [assistant(answer), user(principle.critique)]
    return [*turns, assistant(critique), user(principle.revision)] if critique else turns


def _capped(sampling: Sampling, tokens: int | None) -> Sampling:
    return sampling.model_copy(update={"max_new_tokens": tokens}) if tokens else sampling


def _whole_sentences(sample: Sample) -> str:
    """The text, less a last sentence that was cut off, which a critic would otherwise try to finish."""
    return (whole_sentences(sample.text) or sample.text) if sample.finish == "cut_off" else sample.text


def _record(round_: _Round, settings: ReviseSettings) -> Record:
    prompt = round_.prompt
    return Record(
        id=f"{prompt.id}/{round_.number}",
        messages=[*prompt.messages, assistant(round_.revision)],
        tag=prompt.tag,
        provenance={
            "prompt": prompt.id,
            "round": round_.number,
            "principle": round_.principle.id,
            "answer": round_.answer,
            **({"first_answer": round_.first_answer} if round_.number > 1 else {}),
            "critique": round_.critique,
            **settings.models(),
        },
    )
