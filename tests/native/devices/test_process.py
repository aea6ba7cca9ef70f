"""What becomes of a device at import, fork and exit."""

import subprocess
import sys
from pathlib import Path

from support.waiting import PATIENCE


def run(script, address):
    prelude = f"import headrace, sys; train = headrace.connect({address!r}).partition('train')\n"
    tests = Path(__file__).parents[2]
    command = [sys.executable, "-c", f"import sys; sys.path.append({str(tests)!r})\n{prelude}{script}"]
    finished = subprocess.run(command, capture_output=True, text=True, timeout=2 * PATIENCE)
    assert finished.returncode == 0, finished.stderr


def test_the_cpu_needs_no_torch(address):
    script = """
train.put({"x": [1]}, ["a"])
assert train.get(["a"], device="cpu") == {"x": [1]} and "torch" not in sys.modules
"""
    run(script, address)


def test_a_child_starts_afresh_and_an_open_stream_does_not_hold_up_the_exit(address):
    script = """
import torch
from headrace import _device
from headrace.torch import StreamDataset
from support.child import exit_code, fork
from support.simulated_device import SimulatedDevice

gpu = SimulatedDevice().__enter__()
train.put({"x": torch.ones(1, 5000)}, ["a"])
dataset = StreamDataset(train, "task", ["x"], 1, device="cuda")
assert not _device._opened
loop = iter(dataset)
next(loop)

def child():
    waits = gpu.waits
    loop.close()
    assert not _device._opened and gpu.waits == waits

assert exit_code(fork(child)) == 0
"""
    run(script, address)


def test_a_child_is_refused_the_prefetch_of_its_parent(address):
    script = """
import pytest, signal, torch
from support.child import exit_code, fork
from support.simulated_device import SimulatedDevice
from support.waiting import PATIENCE

SimulatedDevice().__enter__()
train.put({"x": torch.ones(1, 3)}, ["a"])
stream = train.stream("task", ["x"], 1, device="cuda")
next(stream).acknowledge()

def child():
    signal.alarm(int(PATIENCE))
    with pytest.raises(headrace.UnavailableError, match="forked"):
        next(stream)

assert exit_code(fork(child)) == 0
train.put({"x": torch.ones(1, 3)}, ["b"])
assert next(stream).keys == ["b"]
"""
    run(script, address)
