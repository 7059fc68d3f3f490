"""Sending a run to W&B from its folder's own files, which it only reads."""

import json
import time
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from charter.data_prep.errors import CharterError, counted
from charter.launch import privacy
from charter.launch.folder.files import Row, rows
from charter.launch.folder.history import StageRecord
from charter.launch.folder.run_folder import RunFolder
from charter.launch.recipe import KINDS, WandbSettings
from charter.launch.report.exhibits import exhibits
from charter.launch.tracking.identity import Identity, identify
from charter.launch.tracking.server import Held, Server
from charter.launch.tracking.session import session
from charter.launch.tracking.stage_run import StageRun, media


@dataclass(frozen=True)
class _Snapshot:
    """A stage as it was at one moment. A job may have gone on since."""

    name: str
    identity: Identity
    config: dict[str, Any]
    summary: dict[str, Any]
    lines: list[Row]
    media: dict[str, Any]

    def missing_from(self, held: Held) -> list[str]:
        steps = sum(line["step"] > held.last_step for line in self.lines)
        pictures = len(self.media.keys() - held.media)
        is_stale = any(
            held.summary.get(key) != self.summary[key] for key in self.summary.keys() & {"status", "seconds"}
        )
        missing = {counted(steps, "step"): steps, counted(pictures, "table or plot", "tables and plots"): pictures}
        return [words for words, count in (missing | {"the summary": is_stale}).items() if count]


def sync(folder: RunFolder, project: str | None = None, entity: str | None = None, seconds: float = 120) -> list[str]:
    """Give W&B what it lacks of each stage, and return a line for each. No wait for W&B is longer than `seconds`."""
    recipe = folder.require_recipe()
    saved = WandbSettings.model_validate(recipe["wandb"])
    found = sorted(path.parent.name for path in folder.path.glob("[!.]*/stage.json"))
    names = [name for name in dict.fromkeys([*recipe["stages"], *found]) if name in found]
    if not names:
        return [f"No stage in {folder.path} has started, so there is nothing to upload."]

    privacy.keep_quiet()
    lines, has_failed = [], False
    with TemporaryDirectory(prefix="charter-sync-") as scratch, session(Path(scratch)):
        server = Server(project or saved.project, entity or saved.entity, seconds)
        for name in names:
            try:
                lines.append(f"{name}: {_send(_read(folder, name), server, Path(scratch), saved.mode == 'online')}")
            except Exception as error:  # One run that W&B refuses, such as a deleted one, must not hold back the rest.
                cause = str(error).partition("\n")[0]  # The rest is advice for those who call W&B themselves.
                lines.append(f"{name}: FAILED. {cause or repr(error)}")
                has_failed = True
    if has_failed:
        raise CharterError("\n".join(["W&B does not have the whole run. It is safe to sync again.", *lines]))
    return lines


def _read(folder: RunFolder, name: str) -> _Snapshot:
    path = folder.path / name
    identity, config = identify(path), json.loads((path / "stage.json").read_bytes())["settings"]
    kind = config["kind"]
    summary = folder.summary(name) or {"kind": kind, "status": "unfinished"}
    lines = list(rows(path / "metrics.jsonl"))  # After the summary, so that a stage that is done has all its lines.
    record = StageRecord(name, path, KINDS[kind].model_validate(config), summary)
    pictures = media(kind, exhibits(record)) if record.status == "done" else {}
    if identify(path) != identity:
        raise CharterError("A job set this stage aside while it was being read.")
    return _Snapshot(name, identity, config, summary, lines, pictures)


def _send(stage: _Snapshot, server: Server, scratch: Path, job_is_online: bool) -> str:
    held = server.held(stage.identity.id)
    if not (missing := stage.missing_from(held)):
        return f"up to date at {held.url}"
    if job_is_online and held.is_running:  # Two writers would put their lines in the same places.
        return f"skipped, because a job is still sending it to {held.url}"

    run = StageRun(server.settings, stage.identity, stage.name, stage.config, scratch, server.seconds)
    try:
        for line in stage.lines:
            run.log(line)
        run.show({key: value for key, value in stage.media.items() if key not in held.media})
        run.finish(stage.summary)
    except Exception:
        run.abandon()
        raise

    # The client finishes without an error when an upload is refused, and the server takes a while to show one.
    deadline = time.monotonic() + server.seconds
    while left := stage.missing_from(held := server.held(stage.identity.id)):
        if time.monotonic() > deadline:
            raise CharterError(f"After {server.seconds:g} seconds, W&B still lacks {', '.join(left)}.")
        time.sleep(1)
    return f"sent {', '.join(missing)} to {held.url}"
