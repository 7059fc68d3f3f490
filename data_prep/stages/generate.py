"""`generate`: n sampled answers to each prompt."""

from collections.abc import Sequence
from itertools import cycle, islice

from charter.data_prep.filters import answer_flaw, without_loop
from charter.data_prep.generator import Generators, Request, Sample
from charter.data_prep.records import Output, Record, Samples, derive_seed, under_system
from charter.data_prep.settings import GenerateSettings


def generate(prompts: Sequence[Record], generators: Generators, settings: GenerateSettings) -> Output[Samples]:
    """`settings.system` and `settings.shots` steer the answers, but are not kept with them."""
    requests = [
        Request(dialogue, derive_seed(settings.seed, "generate", p.id, k), opening)
        for p in prompts
        for dialogue in [under_system(settings.system, [*settings.shots, *p.messages])]
        for k, opening in zip(range(settings.n), cycle(settings.openings))
    ]
    drawn = iter(generators[settings.model].sample(requests, settings))
    output = Output[Samples]()
    for prompt in prompts:
        record = Samples(**dict(prompt) | {"samples": [], "provenance": {"model": settings.model}})
        for sample in islice(drawn, settings.n):
            text, cut_off, flaw = _screen(sample, prompt, settings)
            if flaw:
                output.drops[flaw] += 1
                continue
            if cut_off:
                record.provenance.setdefault("cut_off", []).append(len(record.samples))
            record.samples.append(text)
        output.counts["kept"] += len(record.samples)
        if record.samples:
            output.records.append(record)
    return output


def _screen(sample: Sample, prompt: Record, settings: GenerateSettings) -> tuple[str, bool, str | None]:
    """The answer, whether it is unfinished, and any reason to drop it."""
    text, cut_off = sample.text, sample.finish == "cut_off"
    if not text:
        return text, cut_off, sample.flaw
    if settings.filter:
        text, cut_off = without_loop(text, cut_off)
    if cut_off and not settings.keep_cut_off:
        return text, cut_off, "cut_off"
    if not settings.filter:
        return text, cut_off, "too_short" if len(text) < settings.min_chars else None
    unseen = [settings.system, *(shot.content for shot in settings.shots[1::2])]
    return text, cut_off, answer_flaw(text, prompt.messages[-1].content, settings.min_chars, unseen)
