"""Runs `examples/verl` on a Ray of its own."""

import contextlib
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

from peers.isolation import private_environment
from peers.suites import REPOSITORY, fetch_verl
from support.waiting import wait_until

HELPERS = Path(__file__).resolve().parent
EXAMPLE = REPOSITORY / "examples" / "verl"
RUN_SECONDS_MAX = 1500


def search_path(*first):
    return os.pathsep.join(map(str, filter(None, [*first, fetch_verl(), os.environ.get("PYTHONPATH")])))


def has_let_go(process):
    """A process has its files and their locks until its last thread has ended."""
    try:
        return process.status() == psutil.STATUS_ZOMBIE and process.num_threads() == 1
    except psutil.NoSuchProcess:
        return True


def kill_whole(process):
    """As a preempted host would: no process gets to react to the end of another."""
    root, victims = psutil.Process(process.pid), set()
    # One may start another before it has stopped.
    while found := {root, *root.children(recursive=True)} - victims:
        victims |= found
        for victim in found:
            with contextlib.suppress(psutil.NoSuchProcess):
                victim.suspend()
    for victim in victims:
        with contextlib.suppress(psutil.NoSuchProcess):
            victim.kill()
    wait_until(lambda: all(map(has_let_go, victims)))
    process.wait()


def run_example(*arguments, kill_at=None, paths=(), modules=(), **variables):
    """Returns what it has printed. It is killed once that contains `kill_at`, and must otherwise end well."""
    # The name is short because Ray puts Unix sockets far below it.
    with tempfile.TemporaryDirectory(prefix="", ignore_cleanup_errors=True) as scratch:
        log, deadline = Path(scratch, "output"), time.monotonic() + RUN_SECONDS_MAX
        variables |= {
            "PYTHONPATH": search_path(*paths, HELPERS),
            "VERL_USE_EXTERNAL_MODULES": ",".join([*modules, "forked_workers"]),
            "OMP_NUM_THREADS": "1",
            # Ray's own limits are too short for a busy machine.
            "RAY_raylet_start_wait_time_s": str(RUN_SECONDS_MAX),
            "RAY_worker_register_timeout_seconds": str(RUN_SECONDS_MAX),
        }
        with log.open("w") as output:
            process = subprocess.Popen(
                [sys.executable, EXAMPLE, *map(str, arguments)],
                cwd=scratch,
                env=private_environment(scratch) | variables,
                stdout=output,
                stderr=output,
            )
        try:
            while process.poll() is None and not (kill_at and kill_at in log.read_text()):
                assert time.monotonic() < deadline, f"it has timed out after this:\n{log.read_text()}"
                time.sleep(0.1)
            assert process.returncode == (None if kill_at else 0), log.read_text()
        finally:
            if process.returncode is None:
                kill_whole(process)
        return log.read_text()


def read_history(checkpoints, step):
    """An entry for each update that has shaped that checkpoint's weights."""
    return json.loads(Path(checkpoints, f"global_step_{step}", "actor", "history.json").read_text())
