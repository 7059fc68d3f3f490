"""One curve for each stage in W&B. The client is the real one, and the server is scripted."""

import json
import os
import pty
import shutil
import subprocess
import sys
import threading
from collections import Counter
from contextlib import closing, contextmanager
from pathlib import Path
from unittest import mock

import pytest
import wandb

from charter import CharterError
from charter.launch.console import StageProgress
from charter.launch.folder.history import StageRecord
from charter.launch.folder.run_folder import RunFolder
from charter.launch.recipe import load_recipe
from charter.launch.report.exhibits import exhibits
from charter.launch.run.journal import StageJournal
from charter.launch.tracking import Tracker, sync, tracker
from charter.launch.tracking.identity import identify, pin
from tests.launch.tracking.wandb_server import wandb_server
from tests.waiting import wait_for

KEY = "5ec2e7" * 6 + "abcd"
DONE = {"kind": "sft", "status": "done", "seconds": 2.5, "counts": {"read": 9, "kept": 8}, "drops": {"too_long": 1}}
STOPPED = {"kind": "sft", "status": "stopped", "seconds": 1.5}


@pytest.fixture(autouse=True)
def server(monkeypatch, tmp_path):
    """It is also the proxy, so a request for any other host ends there. The home folder cannot be made."""
    (tmp_path / "file").touch()
    for name in list(os.environ):
        if name.upper().startswith(("WANDB_", "XDG_", "NETRC", "NO_PROXY")) and name != "WANDB_ERROR_REPORTING":
            monkeypatch.delenv(name)
    with wandb_server() as scripted:
        for name in ("WANDB_BASE_URL", "HTTP_PROXY", "HTTPS_PROXY", "http_proxy", "https_proxy"):
            monkeypatch.setenv(name, scripted.url)
        monkeypatch.setenv("WANDB_API_KEY", KEY)
        monkeypatch.setenv("HOME", str(tmp_path / "file/home"))
        monkeypatch.chdir(tmp_path)
        yield scripted
    assert scripted.strays == []
    assert not any(KEY.encode() in content for content in contents(tmp_path).values())


@pytest.fixture
def folder(tmp_path):
    return RunFolder(tmp_path / "run")


def contents(path):
    return {file: file.read_bytes() for file in path.rglob("*") if file.is_file()}


@contextmanager
def attempt(folder, mode, summary, *overrides, name="sft"):
    """Yields the journal of one attempt at a stage, which is opened and ended as the pipeline does it."""
    recipe = load_recipe("sft", ["model=m", "data=d.jsonl", f"wandb={mode}", *overrides])
    stage, path = recipe.stages["sft"], folder.path / name
    with folder.claim(recipe), closing(Tracker(recipe.wandb, folder.path)) as tracking:
        folder.open_stage(name, stage, {})
        tracking.start(name, stage.model_dump(mode="json"))
        with closing(StageProgress(name)) as progress:
            yield StageJournal(path, tracking, progress, threading.Event())
        folder.write_summary(name, summary)
        if summary is DONE:
            tracking.show(exhibits(StageRecord(name, path, stage, summary)))
        tracking.finish(summary)


def train(journal, done, last, loss):
    journal.begin(done, 20)
    for step in range(done + 1, last + 1):
        journal.log(step, {"loss": loss})


def finished(folder, mode="disabled", *overrides, name="sft"):
    with attempt(folder, mode, DONE, *overrides, name=name) as journal:
        train(journal, 0, 3, loss=1)
    return identify(folder.path / name).id


def requeued(folder, mode):
    """Reaches step 15 with a loss of 1, and then goes from step 10 to 20 with a loss of 2."""
    with attempt(folder, mode, STOPPED) as journal:
        train(journal, 0, 15, loss=1)
    with attempt(folder, mode, DONE) as journal:
        train(journal, 10, 20, loss=2)


def curve(first_attempt):
    return [(step, 1 if step <= first_attempt else 2) for step in range(1, 21)]


def assert_is_whole(run, points):
    assert run.curve("sft/loss") == points
    assert Counter(key for row in run.history for key in row)["data/drops"] == 1
    assert "too_long" in run.files[run.summary["data/drops"]["path"]].decode().replace(" ", "_")
    assert (run.state, run.summary["status"], run.summary["counts"]["kept"]) == ("finished", "done", 8)


def wandb_sync(folder):
    pieces = list(folder.path.glob("wandb/offline-run-*"))
    login_node = {name: value for name, value in os.environ.items() if name != "WANDB_RESUME"}
    subprocess.run([sys.executable, "-m", "wandb", "sync", *pieces], env=login_node, check=True, timeout=60)


def test_online_a_resumed_stage_continues_its_run_with_each_step_once(folder, server):
    requeued(folder, "online")
    assert_is_whole(server.named("sft"), curve(first_attempt=15))
    server.calls.clear()
    assert sync(folder) == [f"sft: up to date at {server.url}/me/charter/runs/{identify(folder.path / 'sft').id}"]
    assert "UpsertBucket" not in server.calls


@pytest.mark.parametrize("mode", ["online", "offline"])
def test_a_job_that_was_killed_is_continued_in_the_same_run(mode, folder, server, pytestconfig):
    script = (
        "import pathlib, sys\n"
        f"from {__name__} import STOPPED, RunFolder, attempt, train\n"
        f"with attempt(RunFolder(pathlib.Path('run')), '{mode}', STOPPED) as journal:\n"
        "    train(journal, 0, 15, loss=1)\n"
        "    sys.stdin.read()\n"
    )
    variables = os.environ | {"PYTHONPATH": str(pytestconfig.rootpath)}
    variables |= {f"WANDB_X_{name}_INTERVAL": "0.05" for name in ("FILE_STREAM_TRANSMIT", "TRANSACTION_LOG_FLUSH")}

    def has_sent():
        pieces = folder.path.glob("wandb/offline-run-*/*.wandb")
        is_on_disk = any(piece.read_bytes().count(b"sft/loss") >= 15 for piece in pieces)
        return is_on_disk or any(len(run.lines) == 15 for run in list(server.runs.values()))

    with subprocess.Popen([sys.executable, "-c", script], env=variables, stdin=subprocess.PIPE) as job:
        wait_for(has_sent, 60, job)
        job.kill()
    with attempt(folder, mode, DONE) as journal:
        train(journal, 10, 20, loss=2)
    if mode == "offline":
        assert len(list(folder.path.glob("wandb/offline-run-*"))) == 1
        wandb_sync(folder)
    assert_is_whole(server.named("sft"), curve(first_attempt=15 if mode == "online" else 10))


def test_a_restart_within_an_attempt_and_a_replay_from_zero_with_gaps_add_nothing(folder, server):
    with attempt(folder, "online", STOPPED) as journal:
        for steps in ([4, 9], [4, 9, 17]):
            journal.begin(0, 30)
            for step in steps:
                journal.log(step, {"loss": 1})
        journal.begin(9, 30)
    run = server.named("sft")
    assert (run.curve("sft/loss"), run.state) == ([(4, 1), (9, 1), (17, 1)], "preempted")


def test_offline_one_piece_has_the_whole_curve_and_both_ways_to_upload_it_agree(folder, server):
    requeued(folder, "offline")
    assert (len(list(folder.path.glob("wandb/offline-run-*"))), server.calls) == (1, [])
    wandb_sync(folder)
    assert_is_whole(server.named("sft"), curve(first_attempt=10))
    assert "up to date" in sync(folder)[0]

    server.runs.clear()
    assert "sent 20 steps, 1 table or plot, the summary" in sync(folder)[0]
    assert_is_whole(server.named("sft"), curve(first_attempt=10))


@pytest.mark.parametrize("midway", [wandb_sync, sync])
def test_wandbs_own_sync_repeats_no_step_that_was_uploaded_midway(midway, folder, server, monkeypatch):
    monkeypatch.setenv("WANDB_RESUME", "allow")
    with attempt(folder, "offline", STOPPED) as journal:
        train(journal, 0, 15, loss=1)
    midway(folder)
    with attempt(folder, "offline", DONE) as journal:
        train(journal, 10, 20, loss=2)
    wandb_sync(folder)
    assert_is_whole(server.named("sft"), curve(first_attempt=10))


def test_an_attempt_that_fails_before_its_first_step_keeps_the_offline_curve(folder, server):
    with attempt(folder, "offline", STOPPED) as journal:
        train(journal, 0, 2, loss=1)
    with attempt(folder, "offline", {**STOPPED, "status": "failed"}):
        pass
    wandb_sync(folder)
    run = server.named("sft")
    assert (run.curve("sft/loss"), run.state) == ([(1, 1), (2, 1)], "failed")


def test_sync_midway_at_the_end_and_again_sends_each_thing_once_and_leaves_the_folder_alone(
    folder, server, monkeypatch
):
    monkeypatch.setenv("WANDB_MODE", "offline")  # As on many clusters, for the sake of the compute nodes.
    with attempt(folder, "disabled", STOPPED) as journal:
        train(journal, 0, 15, loss=1)
        with (folder.path / "sft/metrics.jsonl").open("a") as file:
            file.write('{"step": 16, "lo')
        before, variables = contents(folder.path), dict(os.environ)
        assert "sent 15 steps" in sync(folder, project="p", entity="team")[0]
        assert (contents(folder.path), dict(os.environ)) == (before, variables)
    with attempt(folder, "disabled", DONE) as journal:
        train(journal, 10, 20, loss=2)
    url = f"{server.url}/team/p/runs/{identify(folder.path / 'sft').id}"
    assert sync(folder, project="p", entity="team") == [f"sft: sent 5 steps, 1 table or plot, the summary to {url}"]
    assert sync(folder, project="p", entity="team") == [f"sft: up to date at {url}"]
    run = server.named("sft")
    assert_is_whole(run, curve(first_attempt=15))
    assert (run.entity, run.project, json.loads(run.fields["config"])["model"]["value"]) == ("team", "p", "m")


def test_sync_leaves_a_run_to_the_job_that_is_sending_it(folder, server):
    with attempt(folder, "online", STOPPED) as journal:
        train(journal, 0, 2, loss=1)
    with (folder.path / "sft/metrics.jsonl").open("a") as file:
        file.write('{"step": 3, "loss": 1}\n')
    run = server.named("sft")
    run.state = "running"
    assert ("skipped" in sync(folder)[0], len(run.lines)) == (True, 2)
    run.state = "crashed"
    assert ("sent 1 step to" in sync(folder)[0], len(run.lines)) == (True, 3)


def test_an_id_lasts_as_long_as_its_stages_folder(folder, tmp_path):
    first = finished(folder)
    assert finished(folder, "disabled", "trainer.workers=2") == first
    second = finished(folder, "disabled", "trainer.lr=0.5")
    back = finished(folder)
    shutil.rmtree(folder.path)
    assert len({first, second, back, finished(folder)}) == 4

    unpinned = identify(folder.path / "sft")
    pin(folder.path / "sft")
    copy = shutil.copytree(folder.path, tmp_path / "elsewhere", copy_function=shutil.copy)
    assert identify(copy / "sft") == unpinned


@pytest.mark.parametrize(
    ("operation", "fault", "words"),
    [
        ("Viewer", 401, "refused the login"),
        ("Viewer", "hang", "could not be reached"),
        ("Run", "hang", "sft: FAILED"),
        ("UpsertBucket", 403, "sft: FAILED.*scripted refusal"),
        ("UpsertBucket", "hang", "sft: FAILED"),
        ("file_stream", 400, "After 2 seconds, W&B still lacks 3 steps"),
        ("file_stream", "hang", "Timed out"),
        ("upload", 403, "After 2 seconds, W&B still lacks 1 table"),
    ],
)
def test_a_sync_that_fails_gives_up_and_says_so_and_the_next_completes_it(operation, fault, words, folder, server):
    """A request that hangs is held until the test is over, so only a limit of the client's can end the sync."""
    finished(folder)
    server.faults[operation] = fault
    with pytest.raises(CharterError, match=words):
        sync(folder, seconds=2)
    assert operation in server.calls
    if operation in ("file_stream", "upload"):
        server.faults.clear()
        assert "sent" in sync(folder)[0]
        run = server.named("sft")
        assert (len(run.curve("sft/loss")), run.summary["data/drops"]["path"] in run.files) == (3, True)


def test_the_limit_of_a_sync_replaces_the_clients_own_for_asking_opening_and_finishing(folder):
    finished(folder)
    with (
        mock.patch.object(wandb, "Api", wraps=wandb.Api) as asking,
        mock.patch.object(wandb, "init", wraps=wandb.init) as opening,
    ):
        sync(folder, seconds=77)
    settings = opening.call_args.kwargs["settings"]
    assert (asking.call_args_list[0].kwargs["timeout"], settings.init_timeout, settings.finish_timeout) == (77, 77, 77)


def test_a_deleted_run_does_not_hold_back_the_other_stages(folder, server):
    server.deleted.add(finished(folder))
    finished(folder, name="later")
    with pytest.raises(CharterError, match=r"(?s)sft: FAILED.*deleted.*later: sent"):
        sync(folder, seconds=2)


def test_a_stage_whose_run_cannot_be_opened_does_not_cost_the_next_its_run(folder, server, monkeypatch, caplog):
    monkeypatch.setattr(tracker, "_PATIENCE_SECONDS", 2)
    server.deleted.add(finished(folder))
    finished(folder, name="later")
    settings = load_recipe("sft", ["model=m", "data=d.jsonl", "wandb=online"]).wandb
    with closing(Tracker(settings, folder.path)) as tracking:
        for name in ("sft", "later"):
            tracking.start(name, {"kind": "sft"})
            tracking.finish(DONE)
    assert (caplog.text.count("W&B failed in sft"), len(server.named("later").lines)) == (1, 3)


def test_without_a_login_sync_does_not_prompt_on_a_terminal_and_never_imports_torch(folder, monkeypatch):
    finished(folder)
    monkeypatch.setenv("TERM", "xterm")
    script = (
        "import os, pathlib, sys, charter\n"
        "from charter.launch.folder.run_folder import RunFolder\n"
        "from charter.launch.tracking import sync\n"
        "folder, key = RunFolder(pathlib.Path('run')), os.environ.pop('WANDB_API_KEY')\n"
        "try: sync(folder)\n"
        "except charter.CharterError as error: print(error)\n"
        "os.environ['WANDB_API_KEY'] = key\n"
        "print(*sync(folder), 'torch' in sys.modules)\n"
    )
    ours, theirs = pty.openpty()
    with os.fdopen(ours), os.fdopen(theirs):
        output = subprocess.check_output([sys.executable, "-c", script], stdin=theirs, stderr=theirs, timeout=60)
    refusal, success = output.decode().splitlines()
    assert "wandb login" in refusal and "sent 3 steps" in success and success.endswith("False")


def test_a_folder_of_the_first_format_is_uploaded_once_as_one_group(server, tmp_path):
    old = RunFolder(shutil.copytree(Path(__file__).parents[1] / "folder/format_1/run", tmp_path / "old"))
    lines = sync(old)
    assert len(lines) == len(server.runs) == len(list(old.path.glob("*/stage.json"))) > 1
    assert len({run.fields["groupName"] for run in server.runs.values()}) == 1
    assert all("up to date" in line for line in sync(old))


def test_sync_needs_a_run_folder(folder):
    with pytest.raises(CharterError, match="not a run folder"):
        sync(folder)
