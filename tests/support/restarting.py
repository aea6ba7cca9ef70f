"""Servers with a data folder, to kill and to start again at the same address."""

import subprocess
import sys
from pathlib import Path

import pytest

import headrace
from support.census import files_under
from support.waiting import PATIENCE

# The command without the package around it, whose import takes most of a start.
_SCRIPT = "import sys; sys.path[0] = sys.argv[1]; import _native; sys.exit(_native.run_command(sys.argv[1:]))"
_QUICK_COMMAND = [sys.executable, "-S", "-c", _SCRIPT, str(Path(headrace.__file__).parent)]

each_victim = pytest.mark.parametrize(("units", "victims"), [(0, "all"), (2, "all"), (2, "controller"), (2, "units")])


def launch(processes, *options, prefix=(), stderr=None):
    """Runs `headrace serve`, and does not wait for it."""
    return processes.start(*prefix, *_QUICK_COMMAND, "serve", *map(str, options), stderr=stderr)


def until_serving(server):
    server.address = server.read_line().removeprefix("listening on ")
    return server


class Servers:
    """A controller and `units` units, each in a process. With no units, one process is both."""

    def __init__(self, processes, address, folder, units=0, *, memory="16M", disk=None, prefix=()):
        self.address, self.folder = address, folder
        self.controller, self.units = None, [None] * units
        self._processes, self._prefix = processes, prefix
        self._budgets = ["--memory", memory, *(["--disk", disk] if disk else [])]

    @property
    def all(self):
        return [self.controller, *self.units]

    def launch_controller(self, **options):
        role = ["--controller-only"] if self.units else self._budgets
        self.controller = self._launch("--listen", self.address, "--data-dir", self.folder, *role, **options)
        return self.controller

    def launch_unit(self, index, folder=None, **options):
        joining = ["--join", self.address, "--wait", 300, "--data-dir", folder or self.folder]
        self.units[index] = self._launch(*joining, *self._budgets, **options)
        return self.units[index]

    def start(self):
        """Those that are not running."""
        if _is_down(self.controller):
            until_serving(self.launch_controller())
        for unit in [self.launch_unit(index) for index, unit in enumerate(self.units) if _is_down(unit)]:
            until_serving(unit)
        return self

    def crash(self, victims="all"):
        """Kills "all", the "controller" or the "units"."""
        servers = {"all": self.all, "controller": [self.controller], "units": self.units}[victims]
        for server in servers:
            server.kill()
        for server in servers:
            server.wait()

    def restart(self, victims="all"):
        self.crash(victims)
        self.start()

    def _launch(self, *arguments, **options):
        return launch(self._processes, *arguments, **{"prefix": self._prefix, **options})


def refusal(processes, *options, prefix=()):
    """What a server says that does not start."""
    server = launch(processes, "--listen", "127.0.0.1:0", *options, prefix=prefix, stderr=subprocess.PIPE)
    assert server.stdout.readline() == b""
    assert server.wait(PATIENCE) == 1
    return server.stderr.read().decode()


def files_in(folder):
    """`{path: bytes}`, without the sign that a controller is running, and those that a server removes meanwhile."""
    return {path: data for path, data in files_under(folder, Path.read_bytes).items() if "running-" not in path.name}


def bytes_in(folder):
    return sum(file.st_blocks * 512 for file in files_under(folder).values())


def _is_down(server):
    return server is None or server.poll() is not None
