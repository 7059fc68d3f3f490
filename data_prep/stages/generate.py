"""`generate`: n sampled answers to each prompt."""

from collections.abc import Sequence
from itertools import cycle

from charter.data_prep.generator import Generators, Request
from charter.data_prep.records import Output, Record, Samples, derive_seed, under_system
from charter.data_prep.settings import GenerateSettings


def generate(prompts: Sequence[Record], generators: Generators, settings: GenerateSettings) -> Output[Samples]:
    """`settings.system` steers the answers, but is not kept with them."""
    requests = [
        Request(under_system(settings.system, p.messages), derive_seed(settings.seed, "generate", p.id, k), opening)
        for p in prompts
        for k, opening in zip(range(settings.n), cycle(settings.openings))
    ]
    drawn = iter(generators[settings.model].sample(requests, settings))
    output = Output[Samples]()
    provenance = {"model": settings.model}
    for prompt in prompts:
        kept = []
        for _ in range(settings.n):
            sample = next(drawn)
            if sample.flaw is None or (sample.flaw == "cut_off" and sample.text and settings.keep_cut_off):
                kept.append(sample.text)
            else:
                output.drops[sample.flaw] += 1
        output.counts["kept"] += len(kept)
        if kept:
            output.records.append(
                Samples(id=prompt.id, messages=prompt.messages, tag=prompt.tag, samples=kept, provenance=provenance)
            )
    return output
