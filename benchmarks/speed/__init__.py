"""Charter's speed beside its peers'. `python -m benchmarks` runs it."""
