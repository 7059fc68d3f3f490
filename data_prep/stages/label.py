"""`label`: a feedback model compares each pair under one drawn principle.

Unlike the paper, the pair is shown in both orders and the two verdicts are averaged.
"""

from collections import defaultdict
from collections.abc import Sequence

from charter.data_prep.constitution import Constitution
from charter.data_prep.generator import Generators
from charter.data_prep.judge import Case, Judge
from charter.data_prep.records import Output, Pair, Preference, derive_seed
from charter.data_prep.settings import LabelSettings, Mode


def label(
    pairs: Sequence[Pair], generators: Generators, settings: LabelSettings, constitution: Constitution
) -> Output[Preference]:
    output = Output[Preference]()
    cases: dict[Mode, list[Case]] = defaultdict(list)
    for pair in pairs:
        if pair.responses[0] == pair.responses[1]:
            output.drops["identical"] += 1
        else:
            principle = constitution.draw(pair.tag, derive_seed(settings.seed, "label", pair.id))
            cases[settings.modes.get(pair.tag or "", settings.mode)].append((pair, principle))

    judge = Judge(generators[settings.model], settings, constitution)
    rule = {"choice": judge.choice, "reasoned": judge.reasoned, "contrast": judge.contrast}
    labelled: dict[str, Preference] = {}
    for mode, batch in cases.items():
        for (pair, principle), ruling in zip(batch, rule[mode](batch), strict=True):
            if isinstance(ruling, str):
                output.drops[ruling] += 1
                continue
            if orders := ruling.evidence.get("orders"):
                output.counts["orders_disagree"] += (orders[0] - 0.5) * (orders[1] - 0.5) < 0
            provenance = {"judge": settings.model, "mode": mode, "principle": principle.id, **ruling.evidence}
            fields = dict(pair) | {"p_first": ruling.p_first, "provenance": pair.provenance | provenance}
            labelled[pair.id] = Preference(**fields)
    output.records = [labelled[pair.id] for pair in pairs if pair.id in labelled]
    output.counts["kept"] = len(labelled)
    return output
