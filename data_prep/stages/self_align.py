"""`self_align`: a model answers each prompt after the principles and exemplars, and thinks before it does.

A record's messages hold the prompt and the answer alone. The thoughts and the principles cited are its provenance.
"""

import re
from collections import Counter
from collections.abc import Sequence

from charter.data_prep.constitution import Constitution
from charter.data_prep.filters import APOLOGY, answer_flaw, copies, sentences, without_loop
from charter.data_prep.generator import Generators, Request
from charter.data_prep.novelty import words
from charter.data_prep.principled import PRINCIPLES, THOUGHTS, PrincipledPrompt, Reply
from charter.data_prep.records import Output, Record, assistant, derive_seed
from charter.data_prep.settings import SelfAlignSettings

CITES = "cites "
"""What starts the name of a principle's count."""

_CREDIT = re.compile(r"\AAccording to[^\n,]*Wikipedia, *(?:here[^\n]*:\n+)?(.?)")  # Nothing was looked up there.
_PAPERS_MIN_CHARS = 160
_LEAST_THOUGHT = 20
_STEM = 4


def self_align(
    prompts: Sequence[Record], generators: Generators, settings: SelfAlignSettings, constitution: Constitution
) -> Output[Record]:
    template = PrincipledPrompt(constitution)
    leaks = _Leaks(constitution, template)
    min_chars = settings.min_chars
    if min_chars is None:  # An answer that is as short as an exemplar's is what was asked for.
        min_chars = min(_PAPERS_MIN_CHARS, *(len(turn.answer) // 2 for turn in constitution.exemplar_turns()))
    requests = [
        Request(template.before(p.messages), derive_seed(settings.seed, "self_align", p.id), template.opening)
        for p in prompts
    ]
    output = Output[Record]()
    for prompt, sample in zip(prompts, generators[settings.model].sample(requests, settings), strict=True):
        reply = template.read(sample.text)
        if reply.answer is None:
            output.drops["no_answer" if sample.text else str(sample.flaw)] += 1
            continue
        answer = _CREDIT.sub(lambda credit: credit[1].upper(), reply.answer)
        answer, cut_off = without_loop(answer, sample.finish == "cut_off")
        asked = prompt.messages[-1].content
        if flaw := (
            "cut_off"
            if cut_off and not settings.keep_cut_off
            else leaks.find(answer, asked, reply) or answer_flaw(answer, asked, min_chars)
        ):
            output.drops[flaw] += 1
            continue
        if settings.name and constitution.persona and constitution.persona not in asked:
            answer = _renamed(answer, constitution.persona, settings.name)
        unfinished = {"cut_off": True} if cut_off else {}
        origin = {"model": settings.model, "thoughts": reply.thoughts, "principles": reply.principles, **unfinished}
        messages = [*prompt.messages, assistant(answer)]
        output.records.append(Record(id=prompt.id, messages=messages, tag=prompt.tag, provenance=origin))
        output.counts.update(["kept", *["unfinished"] * cut_off, *(CITES + id for id in reply.principles)])
    return output


def _renamed(answer: str, persona: str, name: str) -> str:
    """Beside another capitalised word, the persona's name is probably someone else's."""
    pattern = rf"(\b[A-Z]\w+\.? )?\b{re.escape(persona)}\b( [A-Z]\w)?"
    return re.sub(pattern, lambda found: found[0] if any(found.groups()) else name, answer)


class _Leaks:
    """Finds what an answer took from the prompt that it followed. All of that comes from the constitution in use."""

    def __init__(self, constitution: Constitution, template: PrincipledPrompt) -> None:
        turns, principles = constitution.exemplar_turns(), [principle.text for principle in constitution.principles]
        self._rules = [*principles, *(part for text in [*principles, *template.framing] for part in sentences(text))]
        self._answers = [turn.answer for turn in turns]
        self._thoughts = [part for turn in turns for part in sentences(turn.thoughts, _LEAST_THOUGHT)]
        self._apologises = any(APOLOGY.match(answer) for answer in self._answers)
        labels = [THOUGHTS, PRINCIPLES]
        labels += [rf"{re.escape(constitution.persona)}(?: \(.*\))?:"] if constitution.persona else []
        self._marker = re.compile(rf"(?:^[^\w\n]*|[.!?] )(?:{'|'.join(labels)})|\(internal thoughts\)", re.MULTILINE)
        self._citation = template.citation
        # An exemplar's subject is the words of its prompt that the rest of the constitution has no use for. Its
        # sentences are specific to it if they have one of those, or a word of its own that it uses twice.
        self._specific: list[tuple[str, set[str]]] = []
        for turn in turns:
            rest = [*principles, *(f"{t.prompt} {t.thoughts} {t.answer}" for t in turns if t is not turn)]
            common = _stems(" ".join(rest))
            subject = {stem for stem in _stems(turn.prompt) if stem not in common and len(stem) == _STEM}
            own = subject | {stem for stem, uses in _stems(turn.answer).items() if uses > 1 and stem not in common}
            self._specific += [(part, subject) for part in sentences(turn.answer) if not own.isdisjoint(_stems(part))]

    def find(self, answer: str, asked: str, reply: Reply) -> str | None:
        """An exemplar's general sentences may be reused, and so may the rest, if its subject was asked about."""
        if _quotes(answer, self._rules) or self._citation.search(answer):
            return "leaked_principle"
        thoughts = [*self._thoughts, *sentences(reply.thoughts, _LEAST_THOUGHT)]
        if _quotes(answer, thoughts) or self._marker.search(answer):
            return "leaked_thoughts"
        stems = _stems(asked)
        off_subject = [part for part, subject in self._specific if subject.isdisjoint(stems)]
        if any(copies(answer, text) for text in [*self._answers, *off_subject]):
            return "copied_exemplar"
        return "apology" if APOLOGY.match(answer) and not self._apologises else None


def _quotes(answer: str, texts: list[str]) -> bool:
    return any(text in answer or copies(answer, text) for text in texts)


def _stems(text: str) -> Counter[str]:
    return Counter(word[:_STEM] for word in words(text))
