"""What the engine does when the system refuses io_uring or `O_DIRECT`."""

import errno
import os

import numpy
import pytest

from headrace import InvalidInputError
from headrace.swap import aio_handle
from support.system_calls import disable_call


def call_for_warnings(processes, folder, function):
    """What it returns in a new process, and what that writes to stderr."""
    log = folder / "stderr"

    def call():
        os.dup2(os.open(log, os.O_WRONLY | os.O_CREAT), 2)
        return function()

    return processes.call(call).hear(), log.read_text()


def swap_twice(processes, path, prepare=lambda: None):
    """Returns the warnings of a process that swaps through two handles."""

    def swap():
        prepare()
        source, target = numpy.arange(300_001), numpy.empty(300_001, numpy.int64)
        for _ in range(2):
            handle = aio_handle(block_size=1 << 16)
            handle.sync_pwrite(source, path)
            handle.sync_pread(target, path)
        return bool((source == target).all())

    is_equal, warnings = call_for_warnings(processes, path.parent, swap)
    assert is_equal
    return warnings


@pytest.mark.parametrize("call", ["io_uring_setup", "io_uring_enter"])
def test_a_container_s_refusal_of_io_uring_is_survived_and_said_once(processes, path, call):
    warnings = swap_twice(processes, path, lambda: disable_call(call, errno.EPERM))
    assert warnings.count("threads in place of io_uring: the system refuses it") == 1


def test_a_file_that_refuses_direct_io_is_read_and_that_is_said_once(processes, tmp_path):
    def read_status():
        target = numpy.empty(4, numpy.uint8)
        for _ in range(2):
            aio_handle().sync_pread(target, "/proc/self/status")
        return target.tobytes()

    start, warnings = call_for_warnings(processes, tmp_path, read_status)
    assert (start, warnings.count("page cache in place of O_DIRECT")) == (b"Name", 1)


def test_the_variable_forces_what_it_names(fallback, processes, path):
    warnings = swap_twice(processes, path)
    assert warnings.count("io_uring: turned off by HEADRACE_IO") == ("threads" in fallback)
    assert warnings.count(f'O_DIRECT, first for "{path}": turned off by HEADRACE_IO') == ("buffered" in fallback)


def test_a_wrong_value_of_the_variable_is_refused(monkeypatch):
    monkeypatch.setenv("HEADRACE_IO", "thread")
    with pytest.raises(InvalidInputError, match=r'HEADRACE_IO must be threads, buffered or both.*"thread"'):
        aio_handle()
