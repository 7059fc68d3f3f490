"""Charter aligns language models to written principles."""

from charter.data_prep.errors import CharterError
from charter.launch.api import chat, check, data, fetch, init, plan, preview, report, run, status, submit, sync

__all__ = [
    "CharterError",
    "chat",
    "check",
    "data",
    "fetch",
    "init",
    "plan",
    "preview",
    "report",
    "run",
    "status",
    "submit",
    "sync",
]
