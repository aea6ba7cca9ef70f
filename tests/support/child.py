"""The child's side of `Processes.call`."""

import os
import pickle
import signal
import sys
import traceback


def say(value):
    """Hands a literal to the test's `Child.hear`."""
    os.write(sys.stdout.fileno(), f"{value!r}\n".encode())


def wait_for_test():
    """Returns on `Child.resume`, or when the test is over."""
    os.read(sys.stdin.fileno(), 1)


def fork(function):
    """Runs it in a forked child, whose id is returned."""
    if pid := os.fork():
        return pid
    try:
        function()
        os._exit(0)
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(1)


def exit_code(pid):
    return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])


def main():
    # A test run that was started in the background inherits an ignored SIGINT.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    say(pickle.loads(bytes.fromhex(sys.argv[1]))())
