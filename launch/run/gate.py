"""The gate: nothing learns after an audit has failed."""

from collections.abc import Mapping
from typing import Any

from charter.data_prep.errors import CharterError
from charter.data_prep.settings import Stage
from charter.launch.recipe.audits import AuditPolicy, measures
from charter.training.evaluation.settings import GATE

_ADVICE = {
    "judge": "Try a larger judge, another mode (contrast suits small ones), a tagger, or more comparison examples",
    "reward_model": "Try more or better pairs, more epochs, another learning rate, or a larger model",
}


def check_gate(stage: Stage, results: Mapping[str, Mapping[str, Any]], policy: AuditPolicy) -> None:
    """Refuse to start `stage` after a failed audit, unless it only measures. `results` are the earlier audits'."""
    for name, found in results.items():
        if policy.mode == "gate" and found["verdict"] == "failed" and not measures(stage):
            low, high = found["interval"]
            advice = _ADVICE[found["subject"]]
            if found.get("derived"):
                advice += ". The pairs were derived, so read them, and try a stronger 'writer' in the judge's audit"
            raise CharterError(
                f"{name}: the {found['subject'].replace('_', ' ')} agrees with {found['agreement']:.0%} of "
                f"{found['n']} labelled pairs (95% interval {low:.0%} to {high:.0%}), which is wholly below "
                f"{GATE:.0%}, so nothing will learn from it.\n{advice}. If the pairs do not suit your aim, give "
                "your own with audits.data=FILE, or as the audit's 'data' if the recipe lists it. To go on regardless, "
                "pass audits=report."
            )
