"""Processes that run as if in another container or on another host."""

import shlex
import shutil
import subprocess
import sys
import uuid
from pathlib import Path
from types import SimpleNamespace

import cloudpickle
import pytest

_OWN_PROCESSES = ["--pid", "--fork", "--kill-child", "--mount-proc"]
# As for Docker's, which by default have no user namespace. Only root can make these.
CONTAINERS = {
    "mount": ["--mount"],
    "pid": ["--pid", "--fork", "--kill-child"],
    "mount-and-pid": _OWN_PROCESSES,
    "user": ["--map-current-user"],
    "all": ["--map-current-user", *_OWN_PROCESSES],
}


def _allowed(prefix):
    tried = shutil.which("unshare") and subprocess.run([*prefix, "true"], capture_output=True, text=True)
    if not tried or tried.returncode != 0:
        pytest.skip(f"this host does not allow the namespaces or mounts: {tried.stderr if tried else 'no unshare'}")
    return prefix


def container(kind="all"):
    """A command's prefix. It keeps the user id, the network and the files."""
    return _allowed(["unshare", *CONTAINERS[kind]])


def host(scratch, *, is_another_kernel=True, mounting=None, options=()):
    """A command's prefix. The folder `mounting` is seen through FUSE, whose locks are local to each mount."""
    steps = []
    if is_another_kernel:
        boot_id = scratch / f"boot-{uuid.uuid4()}"
        boot_id.write_text(f"{uuid.uuid4()}\n")
        steps.append(["mount", "--bind", str(boot_id), "/proc/sys/kernel/random/boot_id"])
    if mounting:
        if not shutil.which("bindfs"):
            pytest.skip("bindfs is not installed")
        mounting.mkdir(exist_ok=True)
        steps.append(["bindfs", "--no-allow-other", str(mounting), str(mounting)])
    script = " && ".join([*map(shlex.join, steps), 'exec "$@"'])
    return _allowed(["unshare", "--map-root-user", *_OWN_PROCESSES, *options, "sh", "-c", script, "sh"])


def small_disk(processes, folder, size):
    """Mounts one on `folder` for the commands that are given its `prefix`. This process has a `view` of it."""
    folder.mkdir()
    mount = ["unshare", "-Urm", "sh", "-c", f'mount -t tmpfs -o size={size} none "$0" && exec "$@"', str(folder)]
    keeper = processes.start(*_allowed(mount), "sh", "-c", "echo mounted; read _")
    keeper.read_line()
    prefix = _allowed(["nsenter", f"--target={keeper.pid}", "--user", "--mount", "--preserve-credentials"])
    return SimpleNamespace(prefix=prefix, view=Path(f"/proc/{keeper.pid}/root{folder}"))


def call_in(processes, prefix, function):
    """As `Processes.call`."""
    pickled = cloudpickle.dumps(function).hex()
    return processes.start(*prefix, sys.executable, "-c", "import support.child; support.child.main()", pickled)
