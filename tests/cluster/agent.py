"""A process on one host that runs the functions that a test sends it, and keeps state between them."""

import os
import pickle
import select
import subprocess
import sys
import traceback
import types

import cloudpickle

from support.waiting import PATIENCE


class Agent:
    def __init__(self, host, environment):
        command = [*host.enter, sys.executable, "-c", "import cluster.agent; cluster.agent.main()"]
        self.host = host
        self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=environment)

    def begin(self, function):
        """`function` gets the agent's state, a namespace."""
        self._process.stdin.write(cloudpickle.dumps(function))
        self._process.stdin.flush()

    def finish(self):
        assert select.select([self._process.stdout], [], [], 10 * PATIENCE)[0], "the agent did not answer"
        result, failure = pickle.load(self._process.stdout)
        assert failure is None, failure
        return result

    def __call__(self, function):
        self.begin(function)
        return self.finish()

    def close(self):
        self._process.communicate(timeout=PATIENCE)


def main():
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    state = types.SimpleNamespace()
    while sys.stdin.buffer.peek():
        try:
            outcome = pickle.load(sys.stdin.buffer)(state), None
        except BaseException:
            outcome = None, traceback.format_exc()
        answers.write(cloudpickle.dumps(outcome))
        answers.flush()
