"""A Ray that somebody else started, on loopback, with GPUs that exist only in name."""

import os
import secrets
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil
import pytest

from tests.project import Project, kill, titled
from tests.tiny import read_rows
from tests.waiting import wait_for

GENERATE = ["generate", "model=model", "data=prompts.txt", "max_new_tokens=2", "keep_cut_off=true", "wandb=disabled"]
SHOW_GPUS = """
import os, sys
from pathlib import Path
from charter.launch.cluster.layout import Layout, Seat
from charter.launch.cluster.settings import Cluster
from charter.launch.runtime.groups import Runtime

Path("recipe.yaml").touch()
runtime = Runtime(Path.cwd(), 0, Cluster(ray_address=sys.argv[1], gpus_per_node=4))
print([post.environment["CUDA_VISIBLE_DEVICES"] for post in runtime._posts([Seat(0, (0,)), Seat(0, (2, 3))], (), {})])
runtime._trainers = True
_, pool = runtime.groups(Layout(rollout=(Seat(0, (2, 3)),)))
print(pool.each(lambda _: os.environ["CUDA_VISIBLE_DEVICES"]))
runtime.close()
"""


@pytest.fixture(scope="module")
def theirs(tmp_path_factory):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    with tempfile.TemporaryDirectory(prefix="ray", dir="/tmp", ignore_cleanup_errors=True) as home:
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")  # Keeps Ray from the clouds' metadata addresses.
        Path(home, "token").write_text(secrets.token_hex(32))
        token = {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN_PATH": f"{home}/token"}
        options = [f"--port={port}", "--node-ip-address=127.0.0.1", f"--temp-dir={home}", "--include-dashboard=false"]
        options += ["--num-cpus=1", "--num-gpus=4", "--min-worker-port=0", "--max-worker-port=0"]
        head = psutil.Popen(
            [Path(sys.executable).with_name("ray"), "start", "--head", "--block", *options],
            env=os.environ | token | {"HOME": home, "CUDA_VISIBLE_DEVICES": "1,2,GPU-4f,GPU-5e"},
        )
        try:
            wait_for(Path(home, "ray_current_cluster").exists, 100)
            project = Project(tmp_path_factory.mktemp("guest"), **token)
            project.address, project.head, project.token = f"127.0.0.1:{port}", head, token
            (project.folder / "c.yaml").write_text(f"ray_address: {project.address}\ncpus_per_node: 1\n")
            yield project
        finally:
            kill([*head.children(recursive=True), head])


def test_a_run_uses_it_and_leaves_it_running(theirs):
    theirs.run("run", *GENERATE, "--cluster=c.yaml", "--out=run")
    assert len(read_rows(theirs.folder / "run/generate/data.jsonl")) > 24
    assert theirs.head.poll() is None
    wait_for(lambda: not titled(theirs.head.children(recursive=True), "_Host"), 20)


def test_asking_for_more_than_it_has_ends_at_the_deadline_with_both_counts(theirs):
    more = ["cluster.nodes=2", "cluster.gpus_per_node=8", "cluster.start_minutes=0.02"]
    errors = theirs.fail("run", *GENERATE, *more, "--cluster=c.yaml", "--out=more")
    assert "needs: 2 nodes, 8 GPUs each, 1 CPUs each. It has 1 (127.0.0.1), 4 free GPUs in all" in errors


def test_each_worker_is_shown_the_gpus_that_were_granted_by_their_own_names(theirs):
    environment = os.environ | theirs.token
    command = [sys.executable, "-c", SHOW_GPUS, theirs.address]
    shown = subprocess.run(command, cwd=theirs.folder, env=environment, capture_output=True, text=True, timeout=200)
    assert shown.stdout.splitlines() == ["['1', 'GPU-4f,GPU-5e']", "['GPU-4f,GPU-5e']"], shown.stderr
