"""The `vllm` Generator, which keeps each model in a process of its own.

vLLM holds global state and changes its process's environment, and only an exit is sure to return all of its memory.
"""

import os
import signal
import subprocess
import sys
import weakref
from collections.abc import Sequence
from multiprocessing.connection import Connection, Pipe
from pathlib import Path
from typing import Any

from charter.data_prep.errors import CharterError, EngineDied
from charter.data_prep.generator import Question, Request, Sample
from charter.data_prep.settings import Sampling
from charter.training.models.folder import ModelFolder
from charter.training.models.weights import Bucket
from charter.training.rollout.vllm.fit import check_model
from charter.training.settings import RolloutSettings
from charter.training.settings.workers import require_vllm

_EXIT_SECONDS = 30
_ENVIRONMENT = {
    "VLLM_NO_USAGE_STATS": "1",
    "HF_HUB_OFFLINE": "1",
    # An engine's ranks share a node, whichever interface the trainers were given.
    "VLLM_HOST_IP": "127.0.0.1",
    "GLOO_SOCKET_IFNAME": "lo",
    "NCCL_SOCKET_IFNAME": "lo",
    # vLLM's separate scheduler process would outlive a killed parent. Its ranks watch theirs.
    "VLLM_ENABLE_V1_MULTIPROCESSING": "0",
    "VLLM_WORKER_MULTIPROC_METHOD": "spawn",  # CUDA does not survive a fork.
}


class VllmGenerator:
    """Passes each call to a `ChatGenerator` in the other process. `shared` says that trainers use the same GPUs."""

    def __init__(self, path: Path, settings: RolloutSettings, memory_share: float = 1, shared: bool = False) -> None:
        check_model(ModelFolder(path), settings.tensor_parallel or 1)
        require_vllm()
        self._path = path
        self._connection, theirs = Pipe()
        with theirs:
            process = subprocess.Popen(
                [sys.executable, "-P", "-m", "charter.training.rollout.vllm.server", str(theirs.fileno())],
                env={"VLLM_LOGGING_LEVEL": "WARNING", **os.environ, **_ENVIRONMENT, "PYTHONPATH": ":".join(sys.path)},
                stdin=subprocess.PIPE,  # Never written to. It closes when this process dies, however that happens.
                stdout=2,  # vLLM logs to its standard output, where a command's results go.
                pass_fds=[theirs.fileno()],
                start_new_session=True,  # So that one signal reaches all of its ranks, and nothing else.
            )
        self._stop = weakref.finalize(self, _stop, process, self._connection)
        try:
            self._call("load", path, settings, memory_share, shared)
        except BaseException:
            self.close()
            raise

    def sample(self, requests: Sequence[Request], sampling: Sampling) -> list[Sample]:
        return self._call("sample", requests, sampling)

    def score(self, questions: Sequence[Question]) -> list[list[float] | None]:
        return self._call("score", questions)

    def load_weights(self, bucket: Bucket, version: int) -> None:
        self._call("load_weights", bucket, version)

    def sleep(self) -> None:
        self._call("sleep")

    def close(self) -> None:
        """Returns once the engine's processes have ended."""
        self._stop()

    def _call(self, method: str, *arguments: object) -> Any:
        try:
            self._connection.send((method, arguments))
            reply = self._connection.recv()
        except (EOFError, OSError):
            raise EngineDied(f"vLLM died with {self._path}: it was killed, crashed or ran out of memory.") from None
        if isinstance(reply, CharterError):
            raise reply
        return reply


def _stop(process: subprocess.Popen[bytes], connection: Connection) -> None:
    connection.close()
    try:
        process.communicate(timeout=_EXIT_SECONDS)
    except subprocess.TimeoutExpired:
        os.killpg(process.pid, signal.SIGKILL)
        process.wait()
