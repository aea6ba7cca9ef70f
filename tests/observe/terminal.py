"""The live view of `headrace top`, on a terminal of its own."""

import os
import pty
import select
import subprocess
import termios

import pytest

from support.processes import COMMAND
from support.waiting import PATIENCE


class Terminal:
    def __init__(self, address):
        self.keyboard, self.device = pty.openpty()
        self.modes, self.shown = termios.tcgetattr(self.device), b""
        subprocess.run(["stty", "rows", "24", "cols", "100"], stdin=self.device, check=True)
        self.process = subprocess.Popen(
            [*COMMAND, "top", address, "--interval", "0.05"],
            stdin=self.device,
            stdout=self.device,
            env={**os.environ, "TERM": "xterm"},
            start_new_session=True,
        )

    def expect(self, text):
        """Reads up to the text, and returns what came before it."""
        for _ in range(PATIENCE * 20):
            if text in self.shown:
                before, self.shown = self.shown.split(text, 1)
                return before
            assert select.select([self.keyboard], [], [], PATIENCE)[0]
            self.shown += os.read(self.keyboard, 1 << 16)
        pytest.fail(f"{text!r} was never shown")

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        with self.process:
            self.process.kill()
        os.close(self.keyboard)
        os.close(self.device)
