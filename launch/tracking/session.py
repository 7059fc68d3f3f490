"""The surroundings that W&B's client needs, for as long as Charter uses it."""

import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

_STOP_SECONDS = 5


@contextmanager
def session(root: Path) -> Iterator[None]:
    """Keeps W&B's files under `root`, keeps it from prompting, and stops its service at the end."""
    # Tables wait in the data folder until they are uploaded. Its default is in the home, which a node may lack.
    folders = {"WANDB_DATA_DIR": str(root / "wandb/data"), "WANDB_CACHE_DIR": str(root / "wandb/cache")}
    wanted = {name: path for name, path in folders.items() if name not in os.environ}
    wanted["WANDB_SILENT"] = "true"  # Without a login, a silent client raises where it would have prompted.
    # WANDB_RESUME is common in job scripts, and `wandb.init` has no argument that turns it off.
    before = {name: os.environ.pop(name) for name in (*wanted, "WANDB_RESUME") if name in os.environ}
    is_shared = "WANDB_SERVICE" in os.environ  # A program that calls Charter may have runs of its own on the service.
    os.environ.update(wanted)
    try:
        yield
    finally:
        for name in wanted:
            os.environ.pop(name, None)
        os.environ.update(before)
        if not is_shared and (wandb := sys.modules.get("wandb")):
            (deadline := threading.Timer(_STOP_SECONDS, _kill_service)).start()
            # It raises if W&B's exit hook came first, and exits if the service died. Neither changes what was sent.
            with suppress(Exception, SystemExit):
                wandb.teardown()
            deadline.cancel()


def _kill_service() -> None:
    """Asked to stop, it can wait for ever on a request that the server never answers."""
    for child in psutil.Process().children():
        with suppress(psutil.Error):
            if child.name() == "wandb-core":
                child.kill()
