"""A user's folder, and the real command run in it."""

import os
import random
import signal
import subprocess
import sys
import uuid
from contextlib import suppress
from functools import partial
from pathlib import Path

import psutil

from charter.launch.privacy import LOOPBACK_ONLY, QUIET
from tests.tiny import make_model, write_rows
from tests.waiting import wait_for


class Project:
    """A user's folder, and commands run in it. Every process that they start carries this project's mark."""

    def __init__(self, folder, prefix=(), **variables):
        self.folder, self.mark, self._prefix, self._variables = folder, uuid.uuid4().hex, prefix, variables
        rng = random.Random(0)

        def words(good):
            return " ".join(rng.sample(["good"] * good + ["bad"] * (4 - good), 4))

        make_model(folder / "model", initializer_range=0.05)
        prompts = [f"question {index}" for index in range(32)]
        (folder / "prompts.txt").write_text("\n".join(prompts))
        chats = [{"prompt": prompt, "completion": words(rng.randint(0, 4))} for prompt in prompts * 2]
        write_rows(folder / "chats.jsonl", chats)
        counts = [(prompt, sorted(rng.sample(range(5), 2))) for prompt in prompts * 6]
        pairs = [{"prompt": p, "chosen": words(more), "rejected": words(fewer)} for p, (fewer, more) in counts]
        write_rows(folder / "pairs.jsonl", pairs)

    def start(self, *arguments, within=(), **variables):
        # The product must keep quiet by itself, so the switches that the tests set are not passed on.
        kept = {key: value for key, value in os.environ.items() if key not in QUIET | LOOPBACK_ONLY}
        return subprocess.Popen(
            [*self._prefix, *within, Path(sys.executable).with_name("charter"), *arguments],
            cwd=self.folder,
            env=kept | {"PROJECT_MARK": self.mark, **self._variables, **variables},
            text=True,
            preexec_fn=partial(signal.signal, signal.SIGINT, signal.SIG_DFL),  # A background job inherits "ignore".
            **dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE),
        )

    def run(self, *arguments, typed="", **variables):
        process = self.start(*arguments, **variables)
        output, errors = process.communicate(typed, timeout=400)
        assert process.returncode == 0, errors
        return output, errors

    def fail(self, *arguments, **variables):
        process = self.start(*arguments, **variables)
        _, errors = process.communicate(timeout=400)
        assert process.returncode == 1 and "Traceback" not in errors, errors
        return errors

    def processes(self):
        return [p for p in psutil.process_iter(["environ"]) if self.mark in str(p.info["environ"])]

    def wait_for_step(self, process, stage, step, run="run"):
        path = self.folder / run / stage / "metrics.jsonl"
        wait_for(lambda: path.exists() and path.read_text().count("\n") >= step, 200, process, pause=0.02)

    def assert_nothing_left(self, family=()):
        """Ray's workers overwrite their environment with a title, so they are known by descent instead."""
        assert psutil.wait_procs([p for p in [*family, *self.processes()] if is_live(p)], timeout=10)[1] == []


def is_live(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def titled(processes, *words):
    """Those that are still there, and have one of the words in their title."""
    found = []
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            if any(word in process.name() for word in words):
                found.append(process)
    return found


def kill(processes):
    """Some of Ray's end by themselves as soon as another has."""
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.kill()
