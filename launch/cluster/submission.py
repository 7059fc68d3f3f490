"""Freezing a run in its folder, and starting its job: in the queue, or in the allocation that the user holds."""

import os
import shutil
import signal
import subprocess
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import yaml

from charter.data_prep.errors import CharterError
from charter.data_prep.records import digest
from charter.launch.cluster import queue
from charter.launch.cluster.script import render
from charter.launch.cluster.settings import Cluster
from charter.launch.folder.run_folder import RunFolder
from charter.launch.inputs import Inputs
from charter.launch.inputs.usable import vet_models
from charter.launch.plan import plan
from charter.launch.recipe import Recipe
from charter.training.checkpoints import atomically

CLUSTER_FILE = "job.cluster.yaml"


def submit(recipe: Recipe, cluster: Cluster, folder: RunFolder, until: str | None, force: bool) -> str:
    """Returns the job's id. Unless it is forced, a run that cannot fit is refused."""
    _fetch(recipe, folder, until)
    wanted = recipe.model_copy(update={"stages": {name: recipe.stages[name] for name in recipe.names(until)}})
    if not force and (problems := plan(wanted, cluster).problems):
        raise CharterError("\n".join([*problems, "`charter plan` has the figures. To submit anyway, add --force."]))
    with _frozen(recipe, cluster, folder, until):
        return queue.sbatch(folder.path)


def run_in_allocation(recipe: Recipe, cluster: Cluster, folder: RunFolder, until: str | None) -> None:
    """The same script as a submitted job's. The allocation, and not the cluster file, gives its size."""
    if "SLURM_JOB_ID" not in os.environ:
        raise CharterError(
            "With --cluster, `charter run` needs an allocation from salloc, or a 'ray_address' in the cluster file. "
            "To queue a job, use `charter submit`."
        )
    _fetch(recipe, folder, until)
    with ExitStack() as held:
        with _frozen(recipe, cluster, folder, until):
            environment = os.environ | held.enter_context(folder.kept_for_a_script())
        command = ["bash", str(folder.path / queue.SCRIPT)]
        script = held.enter_context(subprocess.Popen(command, env=environment, stdin=subprocess.DEVNULL))
        try:
            script.wait()
        except BaseException:
            script.send_signal(signal.SIGINT)
            script.wait()
            raise
    if script.returncode:
        raise CharterError(f"The run stopped with status {script.returncode}. The same command again resumes it.")


def _fetch(recipe: Recipe, folder: RunFolder, until: str | None) -> None:
    """Here, where there is a network, and where a mistake costs no wait in the queue."""
    Inputs(recipe, folder.path).fetch(recipe.names(until), vet_models)


@contextmanager
def _frozen(recipe: Recipe, cluster: Cluster, folder: RunFolder, until: str | None) -> Iterator[None]:
    """Write all that the job will read. The folder is locked within the block."""
    script = render(cluster, folder.path, until)
    recipe, originals = _with_own_constitutions(recipe, folder.path)
    with folder.claim(recipe):
        (folder.path / "logs").mkdir(exist_ok=True)
        for copy, original in originals.items():
            with atomically(copy) as scratch:
                shutil.copyfile(original, scratch)
        settings = yaml.safe_dump(cluster.model_dump(mode="json", exclude_unset=True), allow_unicode=True)
        for name, text in {CLUSTER_FILE: settings, queue.SCRIPT: script}.items():
            with atomically(folder.path / name) as scratch:
                scratch.touch(mode=0o600)  # Set-up lines may export keys.
                scratch.write_text(text, encoding="utf-8")
        yield


def _with_own_constitutions(recipe: Recipe, run: Path) -> tuple[Recipe, dict[Path, Path]]:
    """Principles are edited between experiments, and a job that waits or requeues must not pick the edits up."""
    stages, originals = dict(recipe.stages), {}
    for name, stage in stages.items():
        if (path := Path(getattr(stage, "constitution", None) or "")).is_file():
            copy = run / "job.constitutions" / digest(path.read_bytes().hex()) / path.name
            stages[name], originals[copy] = stage.model_copy(update={"constitution": str(copy)}), path
    return recipe.model_copy(update={"stages": stages}), originals
