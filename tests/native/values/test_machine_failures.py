"""A lack of memory, or a device's error, is no fault of the value. It keeps its type."""

import errno

import numpy
import pytest
import torch
from tensordict import TensorDict, lazy_stack

from support.rows import take_keys

FAILURES = {
    "host": lambda: MemoryError(),
    "mapping": lambda: OSError(errno.ENOMEM, "Cannot allocate memory"),
    "device": lambda: torch.cuda.OutOfMemoryError("simulated"),
    "driver": lambda: getattr(torch, "AcceleratorError", RuntimeError)("CUDA error: an illegal memory access"),
    "older driver": lambda: RuntimeError("HIP error: invalid device function"),
}
# More than any address space has.
HUGE = 1 << 60


def fail(name):
    raise FAILURES[name]()


class Unwritable:
    def __init__(self, name):
        self.name = name

    def __reduce__(self):
        fail(self.name)


class Unreadable(Unwritable):
    def __reduce__(self):
        return fail, (self.name,)


def assert_raises_itself(name, call):
    expected = FAILURES[name]()
    with pytest.raises(type(expected)) as raised:
        call()
    assert (type(raised.value), raised.value.args) == (type(expected), expected.args)


@pytest.mark.parametrize("name", FAILURES)
def test_in_a_put(partition, name):
    assert_raises_itself(name, lambda: partition.put({"x": [1, Unwritable(name)]}, ["a", "b"]))
    assert_raises_itself(name, lambda: partition.put({"x": [1]}, ["a"], tags=[{"n": Unwritable(name)}]))
    assert partition.list() == {}


@pytest.mark.parametrize("name", FAILURES)
def test_in_a_read(partition, name):
    partition.put({"x": [Unreadable(name)], "y": [[torch.ones(1), Unreadable(name)]]}, ["a"])
    for field in "xy":
        assert_raises_itself(name, lambda field=field: partition.get(["a"], [field]))
    partition.put({"x": [1]}, ["a"])
    assert take_keys(partition, 1) == ["a"]
    partition.put({}, ["a"], tags=[{"n": Unreadable(name)}])
    assert_raises_itself(name, partition.list)


def vast():
    return torch.ones(1, 1, dtype=torch.uint8).expand(1, HUGE)


@pytest.mark.parametrize(
    "build", [lambda: {"x": vast()}, lambda: {"x": [vast()]}, lambda: lazy_stack([TensorDict({"x": vast()}, [])])]
)
def test_a_tensor_that_the_host_has_no_room_to_copy(partition, build):
    with pytest.raises(RuntimeError, match="allocate memory") as raised:
        partition.put(build())
    assert type(raised.value) is RuntimeError


def test_an_array_that_the_host_has_no_room_to_copy(partition):
    with pytest.raises(MemoryError):
        partition.put({"x": numpy.broadcast_to(numpy.uint8(1), (1, HUGE))})
