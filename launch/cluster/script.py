"""The sbatch script. Only a cluster's `setup` lines are shell code: all other text in it is quoted."""

import math
import os
import re
import shlex
import sys
from pathlib import Path

from jinja2 import Environment, StrictUndefined

from charter.data_prep.errors import CharterError
from charter.launch.cluster.settings import Cluster
from charter.slurm import TEMPLATE

PAUSED = 75
"""The exit status of a job's first task once it has saved its work and there is more to do."""


def job_log(run: Path, job: str) -> Path:
    return run / "logs" / f"job-{job}.log"


def render(cluster: Cluster, run: Path, until: str | None = None) -> str:
    if re.search(r"[\x00-\x1f\\]", str(run)):
        raise CharterError("SLURM cannot write to a path with a backslash or a control character. Change --out.")
    gpus = ":".join(filter(None, [cluster.gpu.type, str(cluster.gpus_per_node)]))
    options: dict[str, object] = {
        "job-name": f"charter-{run.name}",
        "account": cluster.account,
        "partition": cluster.partition,
        "nodes": cluster.nodes,
        "ntasks-per-node": 1,
        "gpus-per-node": gpus if cluster.gpus and "gpu" not in str(cluster.sbatch.get("gres")) else None,
        "cpus-per-task": cluster.cpus_per_node,
        "mem": cluster.memory_gb and f"{math.ceil(cluster.memory_gb * 1024)}M",
        "time": cluster.time,
        "signal": f"B:USR1@{cluster.save_seconds}",
        "requeue": True,
        "output": job_log(Path(str(run).replace("%", "%%")), "%j"),
        "open-mode": "append",
        **cluster.sbatch,
    }
    try:
        container = [os.path.expandvars(word) for word in shlex.split(cluster.container or "")]
    except ValueError as error:
        raise CharterError(f"cluster.container: {error}.") from None
    python = cluster.python or ("python3" if container else sys.executable)
    environment = Environment(trim_blocks=True, keep_trailing_newline=True, undefined=StrictUndefined)
    environment.filters["quote"] = shlex.quote
    return environment.from_string(TEMPLATE.read_text()).render(
        options=[_directive(name, value) for name, value in options.items() if value not in (None, False)],
        run=str(run),
        setup=cluster.setup,
        command=[*container, python, "-P", "-m", "charter", "node", *([f"--until={until}"] if until else [])],
        paused=PAUSED,
    )


def _directive(name: str, value: object) -> str:
    """sbatch reads these lines itself. It expands nothing, and a backslash escapes in any quotes."""
    if value is True:
        return f"--{name}"
    if re.fullmatch(r"[\w@%+=:,./-]+", text := str(value)):
        return f"--{name}={text}"
    return '--{}="{}"'.format(name, re.sub(r'(["\\])', r"\\\1", text))
