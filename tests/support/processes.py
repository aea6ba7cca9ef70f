"""Real processes that end with the test that started them."""

import ast
import contextlib
import os
import select
import subprocess
import sys
from pathlib import Path

import cloudpickle

from support.ports import lasting_address
from support.waiting import PATIENCE

COMMAND = [sys.executable, "-m", "headrace"]


def run_command(*arguments, patience=PATIENCE):
    return subprocess.run([*COMMAND, *arguments], capture_output=True, text=True, timeout=patience)


class Child(subprocess.Popen):
    def read_line(self):
        assert select.select([self.stdout], [], [], PATIENCE)[0], f"the process said nothing for {PATIENCE} s"
        line = self.stdout.readline()
        assert line, f"the process ended with code {self.wait(PATIENCE)}"
        return line.decode().removesuffix("\n")

    def hear(self):
        """The next value that it passed to `say`, or at last the one that it returned."""
        return ast.literal_eval(self.read_line())

    def resume(self):
        self.stdin.write(b"\n")

    def crash(self):
        self.kill()
        self.wait()


class Processes:
    def __init__(self):
        self._children = []
        self._ports = contextlib.ExitStack()

    def start(self, *arguments, stderr=None):
        search_path = filter(None, [str(Path(__file__).parents[1]), os.environ.get("PYTHONPATH")])
        environment = {**os.environ, "PYTHONPATH": os.pathsep.join(search_path)}
        pipe = subprocess.PIPE
        self._children.append(Child(arguments, bufsize=0, stdin=pipe, stdout=pipe, stderr=stderr, env=environment))
        return self._children[-1]

    def call(self, function):
        """Runs a local function in a new interpreter, which imports only the modules that the function names."""
        pickled = cloudpickle.dumps(function).hex()
        return self.start(sys.executable, "-c", "import support.child; support.child.main()", pickled)

    def reserve_address(self):
        """A server can be started there again, since no other test gets the port in between."""
        return self._ports.enter_context(lasting_address())

    def serve(self, *options, listen=None, stderr=None):
        """Runs `headrace serve`. The result has its `address`."""
        server = self.start(*COMMAND, "serve", "--listen", listen or self.reserve_address(), *options, stderr=stderr)
        line = server.read_line()
        assert line.startswith("listening on ")
        server.address = line.removeprefix("listening on ")
        return server

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        for child in reversed(self._children):
            with child:
                child.kill()
        self._ports.close()
