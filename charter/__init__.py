"""Charter aligns language models to written principles."""

from charter.data_prep.errors import CharterError
from charter.launch.api import chat, preview, report, run

__all__ = ["CharterError", "chat", "preview", "report", "run"]
