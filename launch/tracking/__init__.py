"""The one package that uses W&B: `Tracker` sends a run as it goes, and `sync` sends it from its folder."""

from charter.launch.tracking.tracker import Tracker
from charter.launch.tracking.upload import sync

__all__ = ["Tracker", "sync"]
