"""The process that holds one vLLM engine. It answers its parent's calls, and ends when its parent does."""

import os
import signal
import sys
import threading
import time
import traceback
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path

from charter.data_prep.errors import CharterError, EngineDied
from charter.training.models.folder import ModelFolder
from charter.training.rollout.chat import ChatGenerator
from charter.training.settings import RolloutSettings

_GRACE_SECONDS = 15
"""Time for an orderly exit, in which vLLM stops its ranks and removes their shared memory."""


def serve(connection: Connection) -> None:
    generator = None
    while True:
        method, arguments = connection.recv()
        try:
            if method == "load":
                generator, reply = _load(*arguments), None
            else:
                reply = getattr(generator, method)(*arguments)
        except CharterError as error:
            reply = error
        except Exception as error:
            traceback.print_exc()
            kind = CharterError if method == "load" else EngineDied  # Such as when one of its ranks has died.
            reply = kind(f"vLLM failed in '{method}', and its log has more: {type(error).__name__}: {error}")
        connection.send(reply)


def _load(path: Path, settings: RolloutSettings, memory_share: float, shared: bool) -> ChatGenerator:
    from charter.training.rollout.vllm.engine import VllmEngine  # Here, so that a broken install is reported.

    folder = ModelFolder(path)
    return ChatGenerator(folder, VllmEngine(folder, settings, memory_share, shared))


def _die_with_parent() -> None:
    """A busy or hung engine never looks at its connection, and would hold its GPUs for ever."""
    os.read(0, 1)
    time.sleep(_GRACE_SECONDS)
    os.killpg(os.getpid(), signal.SIGKILL)


if __name__ == "__main__":
    threading.Thread(target=_die_with_parent, daemon=True).start()
    descriptor = int(sys.argv[1])
    os.set_inheritable(descriptor, False)  # The parent learns of a crash when the last copy closes.
    with suppress(EOFError, ConnectionError):
        serve(Connection(descriptor))
