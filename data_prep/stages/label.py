"""`label`: a feedback model compares each pair under drawn principles.

Unlike the paper, the pair is shown in both orders and the two verdicts are averaged. With a tagger, the pair is judged
once for each tag that its prompt may have, and the verdicts are weighted by the tags' probabilities.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any

from charter.data_prep.constitution import Constitution, Principle
from charter.data_prep.generator import Generators
from charter.data_prep.judge import Judge, Ruling, Verdict
from charter.data_prep.records import Output, Pair, Preference
from charter.data_prep.settings import JudgeSettings, Mode
from charter.data_prep.tagger import tag_chances

# A tag that is less likely than this, beside the likeliest, is not worth a verdict of its own.
_LEAST_ODDS = 0.15


@dataclass
class _Hearing:
    """One pair under one principle."""

    pair: Pair
    principle: Principle
    mode: Mode
    weight: float
    ruling: Ruling = "not_judged"


def label(
    pairs: Sequence[Pair], generators: Generators, settings: JudgeSettings, constitution: Constitution
) -> Output[Preference]:
    output = Output[Preference]()
    for pair, ruling in zip(pairs, judge_pairs(pairs, generators, settings, constitution), strict=True):
        if isinstance(ruling, str):
            output.drops[ruling] += 1
            continue
        if orders := ruling.evidence.get("orders"):
            output.counts["orders_disagree"] += (orders[0] - 0.5) * (orders[1] - 0.5) < 0
        provenance = pair.provenance | {"judge": settings.model} | ruling.evidence
        output.records.append(Preference(**dict(pair) | {"p_first": ruling.p_first, "provenance": provenance}))
    output.counts["kept"] = len(output.records)
    return output


def judge_pairs(
    pairs: Sequence[Pair], generators: Generators, settings: JudgeSettings, constitution: Constitution
) -> list[Ruling]:
    differing = [pair for pair in pairs if pair.responses[0] != pair.responses[1]]
    chances: Sequence[Any] = [{pair.tag: 1.0} for pair in differing]
    if settings.tagger:
        chances = tag_chances(differing, generators[settings.tagger], constitution)
    hearings = [_hearings(pair, tags, settings, constitution) for pair, tags in zip(differing, chances, strict=True)]

    by_mode: dict[Mode, list[_Hearing]] = defaultdict(list)
    for hearing in (hearing for own in hearings for hearing in own):
        by_mode[hearing.mode].append(hearing)
    judge = Judge(generators[settings.model], settings, constitution)
    rule = {"choice": judge.choice, "reasoned": judge.reasoned, "contrast": judge.contrast}
    for mode, batch in by_mode.items():
        for hearing, ruling in zip(batch, rule[mode]([(h.pair, h.principle) for h in batch]), strict=True):
            hearing.ruling = ruling

    rulings = (_combine(own, tags if settings.tagger else None) for own, tags in zip(hearings, chances, strict=True))
    return [next(rulings) if pair.responses[0] != pair.responses[1] else "identical" for pair in pairs]


def _hearings(
    pair: Pair, chances: dict[str | None, float], settings: JudgeSettings, constitution: Constitution
) -> list[_Hearing]:
    """The likeliest tag's come first."""
    hearings = []
    for tag, chance in sorted(chances.items(), key=lambda item: -item[1]):
        if chance >= _LEAST_ODDS * max(chances.values()):
            tagged, mode = pair.model_copy(update={"tag": tag}), settings.modes.get(tag or "", settings.mode)
            drawn = constitution.draw_for_label(tagged, settings.seed, settings.principles)
            hearings += [_Hearing(tagged, principle, mode, chance / len(drawn)) for principle in drawn]
    return hearings


def _combine(hearings: list[_Hearing], chances: dict[str, float] | None) -> Ruling:
    """The weighted mean, with the first hearing's evidence. If one fails, the rest alone would be another judge."""
    parts: list[dict[str, Any]] = []
    for hearing in hearings:
        if isinstance(hearing.ruling, str):
            return hearing.ruling
        parts.append({"principle": hearing.principle.id, "weight": hearing.weight, "p_first": hearing.ruling.p_first})
    if not hearings or isinstance(first := hearings[0].ruling, str):
        return "untagged"
    evidence = {"mode": hearings[0].mode, "principle": hearings[0].principle.id, **first.evidence}
    evidence |= {"tags": chances} if chances else {}
    evidence |= {"verdicts": parts} if len(parts) > 1 else {}
    return Verdict(fmean([part["p_first"] for part in parts], [part["weight"] for part in parts]), evidence)
