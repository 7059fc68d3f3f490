"""Asking SLURM: its commands, each with a deadline."""

import os
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

from charter.data_prep.errors import CharterError

SCRIPT, JOB_ID = "job.sbatch", "job.id"
"""Files in a run folder."""
_ANSWER_SECONDS = 120
_ENDED = {
    *("BOOT_FAIL", "CANCELLED", "COMPLETED", "DEADLINE", "FAILED", "NODE_FAIL", "OUT_OF_MEMORY", "PREEMPTED"),
    *("TIMEOUT", "UNKNOWN"),
}


@dataclass(frozen=True)
class Job:
    id: str
    state: str
    detail: str = ""

    @property
    def is_active(self) -> bool:
        return self.state not in _ENDED


def sbatch(run: Path) -> str:
    """Submit the run folder's script, and record and return the job's id."""
    if not shutil.which("sbatch"):
        raise CharterError("There is no sbatch here. Submit from a SLURM login node, or use `charter run`.")
    answer = _ask("sbatch", "--parsable", str(run / SCRIPT))
    if answer.returncode:
        raise CharterError(f"SLURM refused the job: {answer.stderr.strip()}")
    job = answer.stdout.strip().splitlines()[-1].partition(";")[0]
    (run / JOB_ID).write_text(job + "\n")
    return job


def latest_job(run: Path, unless: str | None = None) -> Job | None:
    """The job that was last submitted for a run folder. Its state is UNKNOWN once SLURM has forgotten it."""
    if not (run / JOB_ID).exists() or (job := (run / JOB_ID).read_text().strip()) == unless:
        return None
    if not shutil.which("squeue"):
        return Job(job, "UNKNOWN", "there is no SLURM here")
    answer = _ask("squeue", "--noheader", "--states=all", f"--jobs={job}", "--format=%T|%M of %l|%R|%o")
    if answer.returncode and "Invalid job id" not in answer.stderr:
        raise CharterError(f"SLURM does not say what became of job {job}: {answer.stderr.strip()}")
    if answer.stdout.strip():
        state, time, place, script = answer.stdout.strip().split("|", 3)
        if Path(script).parent != run:
            return Job(job, "UNKNOWN", "it was submitted for another folder")
        return Job(job, state, f"{time}, {place.strip('()')}")
    if shutil.which("sacct"):  # It fails where a site keeps no accounts.
        recorded = _ask("sacct", "--noheader", "--allocations", "--parsable2", f"--jobs={job}", "--format=State")
        if words := [word for word in recorded.stdout.split() if word in _ENDED]:
            return Job(job, words[-1])
    return Job(job, "UNKNOWN", "it has ended, and SLURM no longer lists it")


def _ask(*command: str) -> subprocess.CompletedProcess[str]:
    """Inside an allocation, its variables would pass into a new job and contradict that job's own."""
    inherited = ("SLURM_", "SLURMD_", "SQUEUE_") if "SLURM_JOB_ID" in os.environ else ("SQUEUE_",)
    environment = {k: v for k, v in os.environ.items() if not k.startswith(inherited) or k.startswith("SLURM_CONF")}
    try:
        return subprocess.run(command, capture_output=True, text=True, env=environment, timeout=_ANSWER_SECONDS)
    except subprocess.TimeoutExpired:
        raise CharterError(f"{command[0]} gave no answer in {_ANSWER_SECONDS} seconds. Check squeue.") from None
