"""The surroundings that W&B's client needs, for as long as Charter uses it."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path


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
            # It raises if W&B's exit hook came first, and exits if the service died. Neither changes what was sent.
            with suppress(Exception, SystemExit):
                wandb.teardown()
