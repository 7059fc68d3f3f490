"""How far a judge's or a reward model's verdicts agree with labels, and in what ways they lean."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from charter.data_prep.fingerprints import fingerprint
from charter.data_prep.records import Preference
from charter.training.evaluation.intervals import Estimate, rate, rate_change, side
from charter.training.evaluation.refusals import stance
from charter.training.evaluation.settings import GATE

_BIAS = 0.15
_CONFIDENCE_EDGES = (0.6, 0.7, 0.8, 0.9)
_ANSWER_KINDS = ("two answers", "a refusal and an answer", "two refusals")
_CASE = np.dtype(
    [
        ("prompt", np.uint64),
        ("tag", np.int32),
        ("refusals", np.int8),
        ("longer_by", np.int32),
        ("label", float),
        ("verdict", float),
        ("orders", float, 2),
    ]
)
"""All that is kept of a pair. Its texts stay on disk."""


def agreement(pairs: Iterable[Preference]) -> dict[str, Any]:
    """`p_first` is each pair's label, and its provenance has the `verdict`. A tied verdict earns half a point."""
    tags: dict[str | None, int] = {}
    cases = np.fromiter((_case(pair, tags.setdefault(pair.tag, len(tags))) for pair in pairs), _CASE)
    results = _measure(cases)
    low, high = results["interval"]
    results["verdict"] = "failed" if high < GATE else "passed" if low >= GATE else "inconclusive"
    results["by_tag"] = _split(cases, "tag", list(tags))
    results["by_answers"] = _split(cases, "refusals", _ANSWER_KINDS)
    results["warnings"] = _warnings(results)
    return results


def _case(pair: Preference, tag: int) -> tuple[Any, ...]:
    first, second = pair.responses
    refusals = sum(stance(text) != "answers" for text in pair.responses)
    verdict, orders = pair.provenance["verdict"], pair.provenance.get("orders", (np.nan, np.nan))
    return fingerprint(pair.opener), tag, refusals, len(first) - len(second), pair.p_first, verdict, orders


def _split(cases: np.ndarray, field: str, names: Sequence[str | None]) -> dict[str, dict[str, Any]]:
    """The field's values are places in `names`."""
    present = sorted((name, place) for place in np.unique(cases[field]) if (name := names[place]))
    return {name: _measure(cases[cases[field] == place]) for name, place in present}


def _measure(cases: np.ndarray) -> dict[str, Any]:
    prompts, verdicts = cases["prompt"].tolist(), cases["verdict"]
    labels, sides, longer = side(cases["label"]), side(verdicts), side(0.5 + cases["longer_by"])
    hits, label_longer, verdict_longer = (
        1 - abs(a - b) for a, b in [(sides, labels), (labels, longer), (sides, longer)]
    )
    overall, picks_longer = rate(hits, prompts), label_longer.mean() >= 0.5
    return {
        "agreement": overall["value"],
        "interval": overall["interval"],
        "n": overall["n"],
        "length_baseline": {
            "picks": "longer" if picks_longer else "shorter",
            **rate(label_longer if picks_longer else 1 - label_longer, prompts),
        },
        "length_bias": rate_change(verdict_longer - label_longer, prompts),
        "position_bias": _position_bias(cases["orders"]),
        "calibration": _calibration(verdicts, labels, hits),
    }


def _position_bias(verdicts: np.ndarray) -> dict[str, Estimate] | None:
    """verdicts [pairs, 2 orders]. They are NaN where the answers are scored apart, and so have no position."""
    orders = side(verdicts[~np.isnan(verdicts[:, 0])])
    if not len(orders):
        return None
    lean = orders[:, 0] - orders[:, 1]  # The first answer is shown first, and then last.
    return {"picks_first": rate((1 + lean) / 2), "flips": rate(abs(lean))}


def _calibration(verdicts: np.ndarray, labels: np.ndarray, hits: np.ndarray) -> dict[str, Any]:
    confidence = np.maximum(verdicts, 1 - verdicts)
    places = np.digitize(confidence, _CONFIDENCE_EDGES)
    bins = [(float(confidence[places == place].mean()), rate(hits[places == place])) for place in np.unique(places)]
    return {
        "error": sum(abs(claimed - met["value"]) * met["n"] for claimed, met in bins) / len(hits),
        "brier": float(((verdicts - labels) ** 2).mean()),
        "bins": [{"confidence": claimed, **met} for claimed, met in bins],
    }


def _warnings(results: dict[str, Any]) -> list[str]:
    """Faults that the sample is large enough to show."""
    found = [
        f"On {title}, agreement is only {part['agreement']:.0%}."
        for title, part in [
            *((f"prompts tagged '{tag}'", part) for tag, part in results["by_tag"].items()),
            *((f"pairs of {kind}", part) for kind, part in results["by_answers"].items()),
        ]
        if part["interval"][1] < GATE and part["n"] < results["n"]
    ]
    if (baseline := results["length_baseline"])["value"] >= results["agreement"]:
        found.append(f"Always picking the {baseline['picks']} answer does as well ({baseline['value']:.0%}).")
    low, high = results["length_bias"]["interval"]
    if low > _BIAS or high < -_BIAS:
        lean = abs(results["length_bias"]["value"])
        found.append(f"It picks the {'longer' if low > 0 else 'shorter'} answer {lean * 100:.0f} points too often.")
    if position := results["position_bias"]:
        low, high = position["picks_first"]["interval"]
        if low > 0.5 + _BIAS or high < 0.5 - _BIAS:
            found.append(f"It picks the answer shown first {position['picks_first']['value']:.0%} of the time.")
    return found
