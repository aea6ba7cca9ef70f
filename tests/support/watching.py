"""Runs `status` and `top`. They give up on a server that is only slow, so they are then run again."""

import json
import re

from support.processes import run_command
from support.waiting import wait_until

_SLOW_CONTROLLER = "the controller has not answered"
_SLOW_UNIT = re.compile(r"no answer from|\bsilent\b")


def watch(*arguments, run=run_command):
    """What the command prints once all servers have answered."""

    def whole_output():
        finished = run(*arguments)
        if _SLOW_CONTROLLER in finished.stderr:
            return None
        assert (finished.returncode, finished.stderr) == (0, "")
        return None if _SLOW_UNIT.search(finished.stdout) else finished.stdout

    return wait_until(whole_output)


def top(address, interval=0.1):
    return json.loads(watch("top", address, "--json", "--interval", str(interval)))
