"""What `charter status` prints: the job, each stage with its latest metrics, and the first real error."""

import re
from collections import deque
from collections.abc import Iterator
from datetime import timedelta
from pathlib import Path

from charter.data_prep.errors import CharterError
from charter.launch.cluster.queue import Job, latest_job
from charter.launch.cluster.script import job_log
from charter.launch.folder.files import rows
from charter.launch.folder.history import StageRecord, read_run
from charter.launch.folder.run_folder import RunFolder
from charter.launch.run.journal import headlines, read_total

_START = re.compile(r"^Job \d+ starts on ", re.MULTILINE)
# The most telling kind first. SLURM calls many a harmless thing an error, and echoes every real one.
_KINDS = (
    "Error: ",
    r"\w+Error: |.*(?:No module named|command not found|execve\(\))",
    ".*(?:oom.kill|DUE TO |CANCELLED AT)",
    r".*\berror: ",
)
_ERRORS = [re.compile(f"^(?:{kind}).*", re.MULTILINE) for kind in _KINDS]


def status(folder: RunFolder) -> Iterator[str]:
    run, running = read_run(folder), folder.is_in_use()
    try:
        job = latest_job(folder.path)
    except CharterError as error:
        job = None
        yield str(error)
    if job:
        yield f"Job {job.id}: {job.state}" + (f" ({job.detail})" if job.detail else "")

    width = max(map(len, run.recipe["stages"]))
    for stage in run.stages:
        yield f"{stage.name:<{width}}  {_stage(stage, running)}"
    yield from (f"{name:<{width}}  waiting" for name in run.unreached)

    finished = not run.unreached and run.stages[-1].status == "done"
    if not running and not finished and not (job and job.is_active):
        yield from _failure(run.error, job, folder.path)
    if job and job_log(folder.path, job.id).exists():
        yield f"The job's log is {job_log(folder.path, job.id)}"
    if finished and (policy := folder.policy()):
        yield f"The model is in {policy}"


def _stage(stage: StageRecord, running: bool) -> str:
    latest = deque(rows(stage.path / "metrics.jsonl"), maxlen=1)
    if stage.status == "done":
        facts = [f"done in {timedelta(seconds=round(stage.summary['seconds']))}"]
        facts += [f"kept {stage.summary['counts']['kept']}"]
        return "  ".join([*facts, *(headlines(line | {"kept": None}) for line in latest)]).rstrip()
    state = "running" if running else "stopped" if stage.status == "unfinished" else stage.status
    total = read_total(stage.path)
    return state + "".join(f" at {line['step']}{f'/{total}' if total else ''}  {headlines(line)}" for line in latest)


def _failure(recorded: str | None, job: Job | None, run: Path) -> Iterator[str]:
    """A job can fail before the run records anything, or be killed before it can."""
    path = job_log(run, job.id) if job else None
    if path and path.exists() and path.stat().st_mtime >= _modified(run / "progress.json"):
        attempt = _START.split(path.read_text(errors="replace"))[-1]
        found = next(filter(None, (pattern.search(attempt) for pattern in _ERRORS)), None)
        if found and not (recorded and recorded.splitlines()[0] in found[0]):
            recorded = found[0].removeprefix("Error: ")
    if recorded:
        yield f"Error: {recorded}"


def _modified(path: Path) -> float:
    return path.stat().st_mtime if path.exists() else 0
