"""Waiting on conditions and on other threads."""

import time
from concurrent.futures import ThreadPoolExecutor

# Only a hang takes this long.
PATIENCE = 120


def wait_until(condition):
    """Returns the first true value that `condition` gives."""
    deadline = time.monotonic() + PATIENCE
    while not (value := condition()):
        assert time.monotonic() < deadline, f"the condition did not hold within {PATIENCE} s"
        time.sleep(0.002)
    return value


def in_background(function, *arguments, **options):
    """Runs it on a thread of its own, and returns its future."""
    executor = ThreadPoolExecutor(1)
    try:
        return executor.submit(function, *arguments, **options)
    finally:
        executor.shutdown(wait=False)


def in_threads(count, function):
    """The results of `function(index)`, run on `count` threads at once."""
    futures = [in_background(function, index) for index in range(count)]
    return [future.result(PATIENCE) for future in futures]
