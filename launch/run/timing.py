"""Where a stage's time went, from how long the driver waited for each kind of call."""

from collections.abc import Mapping

STARTING = "starting"
_ACTIVITIES = {
    STARTING: [STARTING],
    "loading": ["load", "unload"],
    "generating": ["run", "roll_out"],
    "reading": ["read", "measure"],
    "training": ["accumulate", "step"],
    "weight_transfer": ["start_transfer", "gather_bucket", "load_weights"],
    "checkpoints": ["save", "restore"],
    "exporting": ["export"],
}


def breakdown(waits: Mapping[str, float], seconds: float) -> dict[str, float]:
    """`waits` are seconds by the name of a worker's method. What is left of `seconds` was the driver's own work."""
    spent = {name: sum(waits.get(method, 0) for method in methods) for name, methods in _ACTIVITIES.items()}
    spent["driver"] = seconds - sum(spent.values())
    return {name: round(own, 2) for name, own in spent.items() if own > 0}
