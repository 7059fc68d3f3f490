"""What a submission writes and refuses, with SLURM's side left out."""

import subprocess
from pathlib import Path

import pytest

import charter
from charter.launch.cluster import job, queue
from charter.launch.cluster.meeting import Meeting
from charter.launch.commands import status
from charter.launch.folder.run_folder import RunFolder
from charter.launch.recipe import load_recipe
from tests.project import Project

REVISE = ["model=model", "data=prompts.txt", "constitution=rules.yaml"]


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(queue, "sbatch", lambda _: "7")
    Path("rules.yaml").write_text("- Be kind.\n")
    return Project(tmp_path)


def test_a_dry_run_prints_a_short_script_and_needs_no_model_and_writes_nothing(project):
    before = set(project.folder.iterdir())
    output, _ = project.run("submit", "dromedary", "cluster.account=lab", "--cluster", "h100-8x8", "--dry-run")
    asked = {"--account=lab", "--nodes=8", "--gpus-per-node=8", "--time=24:00:00", "--signal=B:USR1@1800", "--requeue"}
    assert asked <= {line.removeprefix("#SBATCH ") for line in output.splitlines()}
    assert len(output.splitlines()) < 45 and "ray stop" not in output and set(project.folder.iterdir()) == before


def test_text_reaches_the_command_as_it_was_typed(tmp_path):
    odd = "a b; $(touch pwned) `touch pwned` 'c"
    (run := tmp_path / odd).mkdir()
    Path("c.yaml").write_text(f'container: |-\n  env "{odd}" $PROBE\npython: |-\n  {odd}\n')
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PROBE", "x y")
        script = charter.submit("revise", REVISE, cluster="c.yaml", out=run, dry_run=True)
    shown = subprocess.run(
        ["bash", "-c", "srun() { printf '%s\\n' \"$@\"; }\n" + script], capture_output=True, text=True
    )
    *_, env, word, probe, python, _, _, _, _, meeting = shown.stdout.splitlines()
    assert (env, word, probe, python, Path(meeting).parent) == ("env", odd, "x y", odd, run)
    assert not list(tmp_path.rglob("pwned"))


@pytest.mark.parametrize(
    ("answers", "requeues"),
    [
        (["", "RUNNING 1 N/A"], 1),
        (["SIGNALING 1 N/A", "RUNNING 1 N/A"], 1),
        (["COMPLETING 1 N/A"], 0),
        (["RUNNING 0 N/A"], 0),
    ],
    ids=["a busy controller", "a signal on its way", "cancelled", "salloc"],
)
def test_a_paused_job_requeues_only_if_it_is_a_batch_job_that_still_runs(answers, requeues, tmp_path):
    Path("answers").write_text("".join(f"{answer}\n" for answer in answers))
    stubs = """
        srun() { touch "${!#}/time-limit"; return 75; }
        timeout() { shift; "$@"; }
        squeue() { answer=$(head -1 answers); sed -i 1d answers; echo "$answer" | grep .; }
        sleep() { :; }
        scontrol() { echo "$@"; }
    """
    script = charter.submit("revise", REVISE, cluster="one-gpu", out=tmp_path, dry_run=True)
    done = subprocess.run(["bash", "-c", stubs + script], capture_output=True, text=True)
    assert (done.returncode, done.stdout.count("requeue")) == (75, requeues)


@pytest.mark.parametrize(("gres", "asks"), [("scratch:100", True), ("gpu:a100:1", False)])
def test_gpus_are_asked_for_unless_a_gres_already_does(gres, asks):
    script = charter.submit("revise", [*REVISE, f"cluster.sbatch.gres={gres}"], cluster="one-gpu", dry_run=True)
    assert ("--gpus-per-node=1" in script) == asks


@pytest.mark.parametrize("cause", ["Error: revise: It broke.", "slurmstepd: error: Detected 1 oom-kill event(s)"])
def test_status_passes_over_earlier_attempts_and_slurms_harmless_errors(cause, monkeypatch):
    charter.submit("revise", REVISE, cluster="one-gpu", out="run")
    monkeypatch.setattr(status, "latest_job", lambda _: queue.Job("7", "FAILED"))
    lines = ["Error: old", "Job 7 starts on n1", "slurmstepd: error: Setting TMPDIR to /tmp", cause, "srun: error: n1"]
    Path("run/logs/job-7.log").write_text("\n".join(lines))
    assert f"Error: {cause.removeprefix('Error: ')}" in charter.status("run")


def test_a_folder_that_is_kept_for_a_script_refuses_other_runs(tmp_path):
    (tmp_path / "run").mkdir()
    with RunFolder(tmp_path / "run").kept_for_a_script(), pytest.raises(charter.CharterError, match="Another run"):
        charter.submit("revise", REVISE, cluster="one-gpu", out="run")


def test_the_frozen_recipe_keeps_its_text_and_its_constitution(tmp_path):
    opening = r"critique_opening='\${model} \\\${x}'"
    meant = load_recipe("revise", [*REVISE, opening]).stages["revise"]
    assert charter.submit("revise", [*REVISE, opening], cluster="one-gpu", out="run") == "7"
    Path("rules.yaml").write_text("- Be rude.\n")
    frozen = load_recipe("run/recipe.yaml").stages["revise"]
    assert frozen.critique_opening == meant.critique_opening == r"${model} \${x}"
    assert Path(frozen.constitution).read_text() == "- Be kind.\n"
    assert charter.status("run") == ["revise  waiting"]


def test_a_run_that_cannot_fit_is_not_queued_unless_it_is_forced():
    cramped = [*REVISE, "cluster.gpu.memory_gb=0.001"]
    with pytest.raises(charter.CharterError, match="--force"):
        charter.submit("revise", cramped, cluster="one-gpu", out="run")
    assert not Path("run").exists()
    assert charter.submit("revise", cramped, cluster="one-gpu", out="run", force=True) == "7"


def test_running_on_a_cluster_with_no_allocation_points_to_submit(monkeypatch):
    monkeypatch.delenv("SLURM_JOB_ID", raising=False)
    with pytest.raises(charter.CharterError, match="use `charter submit`"):
        charter.run("revise", REVISE, cluster="one-gpu")


def test_a_node_that_cannot_see_the_run_folder_says_so(monkeypatch, tmp_path):
    monkeypatch.setenv("SLURMD_NODENAME", "n7")
    with pytest.raises(charter.CharterError, match=r"n7 cannot see .*absent"):
        job.take_part(Meeting(tmp_path / "absent/.job"), None)
