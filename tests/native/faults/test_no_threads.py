"""A client whose process may start no more threads, as at a container's limit."""

import os
import resource
import threading

import pytest

import headrace
from support.deployments import MIB

NOBODY = 65534


def test_its_copies_are_made_all_the_same(processes, address):
    def work():
        with headrace.connect(address) as client:
            train = client.partition("train")
            train.put({"x": [b"first"]}, ["row"])
            # The limit does not bind root.
            if os.getuid() == 0:
                os.setuid(NOBODY)
            resource.setrlimit(resource.RLIMIT_NPROC, (0, 0))
            with pytest.raises(RuntimeError):
                threading.Thread().start()
            outcomes = []
            for size in (MIB, 6 * MIB, 20 * MIB):
                value = os.urandom(size)
                train.put({"x": [value]}, ["row"])
                outcomes.append(train.get(["row"])["x"] == [value])
            return outcomes

    assert processes.call(work).hear() == [True] * 3
