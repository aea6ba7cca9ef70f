"""Runs a command that may start Ray, apart from the user's clusters and settings."""

import contextlib
import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

LAUNCHER = str(Path(__file__).resolve().with_name("launch.py"))
RAY_SETTINGS = {
    "RAY_OVERRIDE_RESOURCES": '{"CPU": 8}',
    # Despite its name, this keeps Ray on 127.0.0.1 on Linux too.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_USAGE_STATS_ENABLED": "0",
    # At Ray's usual low priority, workers starve on a busy machine.
    "RAY_worker_niceness": "0",
}


def loopback_only() -> list[str] | None:
    """A prefix for a command that listens on all addresses, as Mooncake's library does. `None` if there is none."""
    if [name for _, name in socket.if_nameindex()] == ["lo"]:
        return []
    prefix = ["unshare", "--map-root-user", "--net", sys.executable, str(Path(LAUNCHER).with_name("loopback.py"))]
    with contextlib.suppress(OSError, subprocess.CalledProcessError):
        subprocess.run([*prefix, "true"], check=True, capture_output=True)
        return prefix
    return None


def private_environment(folder: str) -> dict[str, str]:
    """Keeps a run away from the user's clusters, settings and token."""
    foreign = ("RAY_", "TQ_", "HEADRACE_", "PYTEST_")
    inherited = {name: value for name, value in os.environ.items() if not name.startswith(foreign)}
    folders = dict.fromkeys(("RAY_TMPDIR", "TMPDIR", "XDG_CONFIG_HOME"), folder)
    return {**inherited, **RAY_SETTINGS, **folders, "PYTHONUNBUFFERED": "1"}


def execute(command: list[str], folder: str, log: Path, timeout: float, **variables: str) -> int | None:
    """The exit status, or `None` after a timeout. Whatever the command started ends with it."""
    with log.open("wb") as output:
        process = subprocess.Popen(
            command,
            cwd=folder,
            env={**private_environment(folder), **variables},
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
    try:
        return process.wait(timeout)
    except subprocess.TimeoutExpired:
        return None
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()
