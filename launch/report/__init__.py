"""What a run folder shows, as a page, as model cards, in W&B and on the terminal."""

from charter.launch.report.page import write_report

__all__ = ["write_report"]
