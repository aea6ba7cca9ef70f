"""Runs a command, and ends all that it has started once the owner is gone: `supervisor.py OWNER FOLDER COMMAND...`.

It adopts orphans, so a daemon cannot slip away. It runs as two processes, one the other's child, since Ray kills a
worker's own children without warning. It is run as a script, and imports nothing from the package.
"""

import contextlib
import ctypes
import os
import shutil
import signal
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

# In FOLDER, once the command has ended.
STATUS_FILE = "status"
_PR_SET_CHILD_SUBREAPER = 36
_CHECK_SECONDS = 0.1


def main(owner: int, folder: Path, command: list[str]) -> None:
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
    # If the owner ignores it, children could not be waited for.
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    outer, process = os.getpid(), None
    _adopt_orphans()
    try:
        if os.fork() == 0:
            owner = outer
            _adopt_orphans()
            process = subprocess.Popen(
                command, cwd=folder, preexec_fn=lambda: signal.pthread_sigmask(signal.SIG_SETMASK, mask)
            )
        while os.getppid() == owner and signal.sigtimedwait([signal.SIGTERM], _CHECK_SECONDS) is None:
            if process is not None and process.poll() is not None:
                (folder / "draft").write_text(str(process.returncode))
                (folder / "draft").rename(folder / STATUS_FILE)
                process = None
    finally:
        _end_descendants()
        shutil.rmtree(folder, ignore_errors=True)


def _adopt_orphans() -> None:
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, ctypes.c_ulong(1), 0, 0, 0)


def _end_descendants() -> None:
    """A child's id cannot be reused before it is waited for, so no stranger is hit."""
    while children := list(_children()):
        for child in children:
            os.kill(child, signal.SIGKILL)
        for child in children:
            os.waitpid(child, 0)


def _children() -> Iterator[int]:
    for name in filter(str.isdigit, os.listdir("/proc")):
        with contextlib.suppress(OSError, IndexError):
            if int(Path("/proc", name, "stat").read_bytes().rpartition(b")")[2].split()[1]) == os.getpid():
                yield int(name)


if __name__ == "__main__":
    main(int(sys.argv[1]), Path(sys.argv[2]), sys.argv[3:])
