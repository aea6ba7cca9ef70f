"""Servers with a data folder, to kill and to start again at the same address."""

import socket
import sys
from pathlib import Path

import headrace

# The command without the package around it, whose import takes most of a start.
_QUICK_COMMAND = [
    sys.executable,
    "-S",
    "-c",
    "import sys; sys.path[0] = sys.argv.pop(1); import _native; sys.exit(_native.run_command(['headrace', *sys.argv[1:]]))",
    str(Path(headrace.__file__).parent),
]


def launch(processes, *options, prefix=(), stderr=None):
    """Runs `headrace serve`, and does not wait for it."""
    return processes.start(*prefix, *_QUICK_COMMAND, "serve", *map(str, options), stderr=stderr)


def until_serving(server):
    server.address = server.read_line().removeprefix("listening on ")
    return server


class Servers:
    """A controller and `units` units, each in a process. With no units, one process is both."""

    def __init__(self, processes, folder, units=0, *, memory="16M", disk=None, prefix=()):
        self.folder = folder
        self.controller, self.units = None, [None] * units
        self._processes, self._prefix = processes, prefix
        self._budgets = ["--memory", memory, *(["--disk", disk] if disk else [])]
        # While no server listens there, this keeps the port from being given to another socket.
        self._port = socket.socket()
        self._port.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        self._port.bind(("127.0.0.1", 0))
        self.address = f"127.0.0.1:{self._port.getsockname()[1]}"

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

    def close(self):
        self._port.close()

    def _launch(self, *arguments, **options):
        return launch(self._processes, *arguments, **{"prefix": self._prefix, **options})


def _is_down(server):
    return server is None or server.poll() is not None
