"""What a run says and keeps when an edit has put an earlier one's work out of date."""

import logging
from pathlib import Path

from charter.data_prep.constitution import Constitution
from charter.launch.folder.notes import read_principles
from charter.launch.folder.run_folder import RunFolder
from charter.launch.report.page import existing_report

_NAMED = 5

log = logging.getLogger(__name__)


class Changes:
    def __init__(self, folder: RunFolder) -> None:
        self._folder, self._report = folder, b""
        self._told: set[str] = set()

    def withdraw_report(self) -> None:
        """If this run is killed, the last one's report must not pass for its own."""
        if earlier := existing_report(self._folder):
            self._report = earlier.read_bytes()
            earlier.unlink()

    def note(self, superseded: Path, constitution: Constitution | None) -> None:
        """Name the principles that changed, and keep the earlier report with the first stage that is set aside."""
        if constitution and (before := list(read_principles(superseded).values())):
            now = [principle.text for principle in constitution.principles]
            self._tell("Removed", [text for text in before if text not in now])
            self._tell("Added", [text for text in now if text not in before])
        if self._report:
            (kept := superseded / "report.html").write_bytes(self._report)
            self._report = b""
            log.info("  The earlier run's report is now %s", kept)

    def _tell(self, what: str, principles: list[str]) -> None:
        news = [text for text in principles if text not in self._told]
        self._told.update(news)
        for text in news[:_NAMED]:
            log.info("  %s: %s", what, text)
        if len(news) > _NAMED:
            log.info("  %s: %d more principles", what, len(news) - _NAMED)
