"""Switches that stop libraries from reporting home. Most are read on import, so they are set before any."""

import os
import sys

QUIET = {
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "HF_UPDATE_DOWNLOAD_COUNTS": "0",
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9",  # Ray posts one notice even with statistics off.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # Listen on loopback, and look up no outside route.
    "WANDB_ERROR_REPORTING": "false",
}

_LOOPBACK = "lo0" if sys.platform == "darwin" else "lo"
LOOPBACK_ONLY = {"GLOO_SOCKET_IFNAME": _LOOPBACK, "NCCL_SOCKET_IFNAME": _LOOPBACK}
"""For trainers that are all on one machine."""


def keep_quiet() -> None:
    os.environ.update(QUIET)
