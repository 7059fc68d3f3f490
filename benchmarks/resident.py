"""How much memory a process and its children hold."""

from contextlib import suppress

import psutil


def resident_gb(process: psutil.Process) -> float:
    """Mapped files, such as libraries and weights, count once. It is 0 for a process that is ending."""
    with suppress(psutil.Error):
        held = [own.memory_info() for own in (process, *process.children(recursive=True))]
        mapped = [getattr(own, "shared", 0) for own in held]
        return (sum(own.rss for own in held) - sum(mapped) + max(mapped)) / 1e9
    return 0
