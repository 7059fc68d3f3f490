import logging

from charter.data_prep.constitution import read_constitution
from charter.launch.console import ConsoleHandler


def test_a_files_warning_is_shown_once_and_other_messages_every_time(tmp_path, capsys, monkeypatch):
    (path := tmp_path / "rules.md").write_text("Our rules\n\n- Be kind.\n")
    monkeypatch.setattr(logging.getLogger("charter"), "handlers", [ConsoleHandler()])
    for _ in range(2):
        read_constitution(path)
        logging.getLogger("charter.launch").warning("A worker died.")
    shown = capsys.readouterr().err
    assert (shown.count("are left out: 1."), shown.count("A worker died.")) == (1, 2)
