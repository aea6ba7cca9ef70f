"""Runs one side's round on a Ray of its own."""

import json
import os
import sys
import tempfile
from pathlib import Path

from peers.isolation import LAUNCHER, execute
from peers.suites import fetch_original

HERE = Path(__file__).resolve().parent
ROUND_SECONDS_MAX = 1200
THEIRS, ON_ONE_HOST, OVER_TCP, OVER_TLS = "TransferQueue", "Headrace", "Headrace over TCP", "Headrace over TLS"


def run_round(name: str, workloads: list[str], **variables: str) -> dict[str, float]:
    # Ray's workers find the modules of this folder by the variable too.
    variables["PYTHONPATH"] = os.pathsep.join(map(str, [fetch_original(), HERE] if name == THEIRS else [HERE]))
    variables["HEADRACE_TRANSPORT"] = "tcp" if name in (OVER_TCP, OVER_TLS) else "auto"
    variables["HEADRACE_ENCRYPT"] = "1" if name == OVER_TLS else "auto"
    # The name is short because Ray puts Unix sockets far below it.
    with tempfile.TemporaryDirectory(prefix="", ignore_cleanup_errors=True) as folder:
        output, log = Path(folder, "figures.json"), Path(folder, "log")
        command = [sys.executable, LAUNCHER, str(HERE / "workloads.py"), str(output), *workloads]
        if (status := execute(command, folder, log, ROUND_SECONDS_MAX, **variables)) != 0:
            sys.exit(f"{log.read_text(errors='replace')}\n{name} {'timed out' if status is None else 'failed'}")
        figures: dict[str, float] = json.loads(output.read_text())
        return figures
