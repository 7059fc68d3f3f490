"""Chat-completions servers on loopback: a scripted one for faults, and a real one."""

import json
import math
import os
import socket
import subprocess
import sys
import threading
import time
from contextlib import contextmanager
from dataclasses import dataclass, field

from tests.loopback import Handler, Server


@dataclass
class Response:
    body: object
    status: int = 200
    headers: dict = field(default_factory=dict)
    delay: float = 0


def error(status, message="no", **headers):
    return Response({"error": {"message": message}}, status, {"retry-after-ms": "1", **headers})


def says(text, finish="stop", delay=0):
    return Response({"choices": [{"message": {"content": text}, "finish_reason": finish}]}, delay=delay)


def writes(*steps):
    """A reply with log-probabilities. A step is a sure token, or tokens' probabilities with the written one first."""
    tokens = []
    for step in steps:
        chances = {step: 1, "~": 1e-12} if isinstance(step, str) else step
        top = [{"token": token, "logprob": math.log(p) if p else -math.inf} for token, p in chances.items()]
        tokens.append({**top[0], "top_logprobs": top})
    response = says("".join(token["token"] for token in tokens))
    response.body["choices"][0]["logprobs"] = {"content": tokens}
    return response


class ScriptedServer(Server):
    """Answers each request's body with `script(body)`, and keeps what it was sent."""

    def __init__(self):
        super().__init__(_Handler)
        self.url += "/v1"
        self.script = lambda body: says("OK")
        self.bodies, self.headers = [], []
        self.busy = self.most_busy = 0
        self.lock = threading.Lock()


class _Handler(Handler):
    def do_POST(self):
        server, body = self.server, json.loads(self.body())
        with server.lock:
            server.bodies.append(body)
            server.headers.append({name.lower(): value for name, value in self.headers.items()})
            server.busy += 1
            server.most_busy = max(server.most_busy, server.busy)
        response = server.script(body)
        server.closing.wait(response.delay)
        with server.lock:
            server.busy -= 1
        payload = (response.body if isinstance(response.body, str) else json.dumps(response.body)).encode()
        self.reply(response.status, payload, {"content-type": "application/json", **response.headers})


scripted_server = ScriptedServer.running


@contextmanager
def transformers_server(folder, log):
    """The url of `transformers serve`, which names its model by the folder's path and gives no log-probabilities."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [sys.executable, "-m", "transformers.cli.transformers", "serve", str(folder), "--device", "cpu"]
    # Its command line asks PyPI for a newer version unless told not to.
    quiet = {"HF_HUB_DISABLE_UPDATE_CHECK": "1", "HF_HUB_OFFLINE": "1", "OMP_NUM_THREADS": "1"}
    with log.open("w") as output:
        process = subprocess.Popen(
            [*command, "--host", "127.0.0.1", "--port", str(port)], env=os.environ | quiet, stdout=output, stderr=output
        )
    try:
        deadline = time.monotonic() + 180
        while "Uvicorn running" not in log.read_text():
            assert process.poll() is None and time.monotonic() < deadline, log.read_text()
            time.sleep(0.1)
        yield f"http://127.0.0.1:{port}/v1"
    finally:
        process.terminate()
        process.wait(30)
