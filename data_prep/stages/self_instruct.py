"""`self_instruct`: a model continues a list of tasks, which grows a few seeds into many prompts."""

import random
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from textwrap import indent

from charter.data_prep.generator import Request, Sample, Sampler
from charter.data_prep.novelty import words
from charter.data_prep.records import Record, derive_seed, user
from charter.data_prep.settings import SelfInstructSettings
from charter.data_prep.stages.growth import Grown, Pool, Report, Well

_ASK = user(
    "List twenty tasks that people might give a text-only assistant. Vary the subject, the kind of task and the "
    "first word. Each task is one or two sentences. If it needs some text to work on, give that as its input. "
    "Do not carry the tasks out."
)
_NEXT_TASK = re.compile(r"^Task \d+:", re.MULTILINE)
# An input goes on over indented lines, and over plain ones up to an empty line or a label such as "Output:".
_TASK = re.compile(r"(.+)(?:\nInput:(.*(?:\n+  .*|\n(?!  |\w+:).+)*))?")
_NO_INPUT = re.compile(r"\A\W*(?:no ?input|none|n/a)\W*\Z", re.IGNORECASE)
_COMMONEST = 20


def self_instruct(seeds: Sequence[Record], generator: Sampler, settings: SelfInstructSettings, report: Report) -> Grown:
    pool, well = Pool([_parts(seed)[0] for seed in seeds], settings), Well(settings.min_yield)
    output, banned = pool.output, {word.casefold() for word in settings.banned_words}
    first_words: Counter[str] = Counter()
    while pool.missing and not well.dry:
        asked, before = output.counts["requests"], len(output.records)
        numbers = range(asked, asked + pool.round_size(first_guess=settings.max_new_tokens / 64))
        requests = [_request(number, seeds, output.records, settings) for number in numbers]
        for request, sample in zip(requests, generator.sample(requests, settings), strict=True):
            for instruction, given in _tasks(request, sample, output.drops):
                if banned.intersection(words(f"{instruction} {given}")):
                    output.drops["banned_word"] += 1
                elif pool.offer(instruction, given, settings.tag, {}):
                    first_words[words(instruction)[0]] += 1
                    output.counts["with_input"] += bool(given)
        output.counts["requests"] += len(requests)
        well.draw(len(requests), len(output.records) - before)
        report(output)

    output.counts["first_words"] = len(first_words)
    coverage = {word: {"prompts": count} for word, count in first_words.most_common(_COMMONEST)}
    return output, pool.results(coverage, "more varied seeds")


def _parts(task: Record) -> tuple[str, str]:
    """A task's instruction on one line, and its input, which follows an empty line."""
    instruction, _, given = task.opener.partition("\n\n")
    return " ".join(instruction.split()), given.strip()


def _request(number: int, seeds: Sequence[Record], grown: Sequence[Record], settings: SelfInstructSettings) -> Request:
    rng = random.Random(seed := derive_seed(settings.seed, "self_instruct", number))
    shown = [
        tasks[index]
        for tasks, count in ((seeds, settings.examples), (grown, settings.grown_examples))
        for index in rng.sample(range(len(tasks)), min(count, len(tasks)))
    ]
    rng.shuffle(shown)
    items = [
        # An input's later lines are indented, so that none can open a task.
        f"Task {place}: {instruction}" + (f"\nInput: {indent(given, '  ').lstrip()}" if given else "")
        for place, (instruction, given) in enumerate(map(_parts, shown), 1)
    ]
    return Request([_ASK], seed, "\n\n".join([*items, f"Task {len(items) + 1}:"]))


def _tasks(request: Request, sample: Sample, drops: Counter[str]) -> Iterator[tuple[str, str]]:
    if not sample.text:
        drops[str(sample.flaw)] += 1
        return
    items = _NEXT_TASK.split(sample.text.removeprefix(request.opening))
    if sample.finish == "cut_off":
        items.pop()
        drops["cut_off"] += 1
    for item in items:
        if task := _TASK.fullmatch(item.strip()):
            yield task[1].strip(), _NO_INPUT.sub("", task[2] or "").replace("\n  ", "\n").strip()
        else:
            drops["unparsed"] += 1
