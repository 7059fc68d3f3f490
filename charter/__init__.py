"""Charter aligns language models to written principles."""

from charter.data_prep.errors import CharterError
from charter.launch.api import chat, fetch, preview, report, run, status, submit

__all__ = ["CharterError", "chat", "fetch", "preview", "report", "run", "status", "submit"]
