"""No call waits for ever on a disk, and what it gives up on does no harm."""

import gc
import inspect
import pickle
import select
import signal
import subprocess
import sys
import threading
import warnings
import weakref
from pathlib import Path

import numpy
import pytest
import torch

import headrace.deepspeed
from headrace import DeadlineError, InvalidInputError
from headrace.swap import aio_handle, aio_read, aio_write
from support import child
from support.processes import COMMAND
from support.waiting import PATIENCE, in_background, in_threads, wait_until
from swap.deadlines import outwait

TIMEOUT = 0.5
PAGE = 4096
SETTINGS = (1 << 20, 8, False, True)


@pytest.fixture
def disk(processes, tmp_path):
    """The process of `stalling_disk`, with its `folder`."""
    script, folder = Path(__file__).with_name("stalling_disk.py"), tmp_path / "disk"
    folder.mkdir()
    server = processes.start("unshare", "-m", sys.executable, script, folder, stderr=subprocess.DEVNULL)
    if not server.stdout.readline():
        pytest.skip("this host allows no FUSE mount")
    server.folder = Path(f"/proc/{server.pid}/root{folder}")
    yield server
    # A process cannot end while it has a request here.
    server.crash()


def locked(value, length=PAGE):
    buffer = aio_handle().new_cpu_locked_tensor(length, numpy.empty(0, numpy.uint8))
    buffer[:] = value
    return buffer


def test_there_is_a_deadline_by_default():
    for call in [aio_handle, aio_read, aio_write, headrace.deepspeed.install]:
        assert inspect.signature(call).parameters["timeout"].default == 60


@pytest.mark.parametrize("timeout", [0, -1, float("nan"), "1", None])
def test_a_bad_timeout_is_named(timeout):
    with pytest.raises(InvalidInputError, match="`timeout`"):
        aio_handle(timeout=timeout)


def test_a_wait_ends_and_a_later_one_finishes_the_transfers(fallback, disk, path):
    handle, target = pickle.loads(pickle.dumps(aio_handle(timeout=TIMEOUT))), locked(0)
    outwait(handle.async_pread, target, disk.folder / "stuck")
    outwait(handle.async_pwrite, locked(1), path)
    with pytest.raises(DeadlineError, match=r'no progress on ".*/stuck" for 0.5 s.*still use their buffers: 2'):
        handle.wait()
    disk.resume()
    assert (outwait(handle.wait), set(target), path.read_bytes()) == (2, {7}, b"\1" * PAGE)


CALLS = {
    "sync_pread": lambda handle, path: handle.sync_pread(locked(0), path),
    "sync_pwrite": lambda handle, path: handle.sync_pwrite(locked(0), path),
    "read": lambda handle, path: handle.read(locked(0, 1 << 20), path, False),
    "write": lambda handle, path: handle.write(locked(0, 1 << 20), path, False),
    "aio_read": lambda _, path: aio_read(locked(0, 1 << 20), path, *SETTINGS, False, timeout=TIMEOUT),
    "aio_write": lambda _, path: aio_write(locked(0, 1 << 20), path, *SETTINGS, False, timeout=TIMEOUT),
    "65th": lambda handle, path: [handle.async_pread(locked(0), path) for _ in range(65)],
}


@pytest.mark.filterwarnings("ignore:a swap handle gave up")
@pytest.mark.parametrize("name", ["stuck", "hidden"])
@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_every_call_ends(disk, call, name):
    with pytest.raises(DeadlineError, match=f"no progress on .*{name}"):
        call(aio_handle(timeout=TIMEOUT), disk.folder / name)


def test_a_file_that_never_opens_does_not_hold_up_others(disk, path):
    handle = aio_handle(timeout=TIMEOUT)
    with pytest.raises(DeadlineError, match="It was not opened"):
        handle.async_pwrite(locked(1), disk.folder / "hidden")
    outwait(handle.async_pwrite, locked(1), path)
    assert outwait(handle.wait) == 1


@pytest.mark.filterwarnings("ignore:a swap handle gave up")
def test_a_transfer_that_progresses_may_take_longer(disk):
    def read():
        handle, target = aio_handle(block_size=PAGE, queue_depth=1, timeout=1), locked(0, 40 * PAGE)
        return handle.sync_pread(target, disk.folder / "slow"), set(target)

    # Each read takes twice the timeout, so none could end if that bounded the whole transfer.
    assert outwait(read) == (1, {7})


def test_threads_that_share_a_handle_share_its_deadline(disk):
    def wait(_):
        together.wait()
        with pytest.raises(DeadlineError):
            handle.wait()

    # One after the other, they would take longer than a test waits.
    count = PATIENCE + 10
    handle, together = aio_handle(timeout=1), threading.Barrier(count)
    outwait(handle.async_pread, locked(0), disk.folder / "stuck")
    in_background(in_threads, count, wait).result(PATIENCE)
    disk.resume()
    assert outwait(handle.wait) == 1


def test_a_dropped_handle_keeps_the_buffer_and_starts_nothing_more(fallback, disk, path):
    handle, target = aio_handle(block_size=PAGE, queue_depth=1, timeout=TIMEOUT), locked(0, 2 * PAGE)
    path.write_bytes(b"old")
    outwait(handle.async_pread, target, disk.folder / "stuck")
    outwait(handle.async_pwrite, locked(1), path)
    assert disk.hear() == "held"
    kept = weakref.ref(target)
    with pytest.warns(RuntimeWarning, match="gave up on its transfers: the disk has made no progress"):
        del handle, target
    gc.collect()
    assert kept() is not None
    disk.resume()
    # Native code lets go of an object at its next call.
    wait_until(lambda: aio_handle() and kept() is None)
    assert path.read_bytes() == b"old"


def test_a_write_that_was_given_up_goes_no_further(fallback, disk):
    def give_up_in_mid_write():
        """On a busy host, the time may run out before the first block has reached the disk."""
        source = locked(1, 1 << 20)
        sources.append(weakref.ref(source))
        with pytest.raises(DeadlineError):
            aio_write(source, path, PAGE, 1, False, True, False, timeout=TIMEOUT)
        return select.select([disk.stdout], [], [], 0)[0]

    sources, path = [], disk.folder / "stuck"
    wait_until(give_up_in_mid_write)
    disk.resume()
    wait_until(lambda: (gc.collect(), aio_handle()) and all(kept() is None for kept in sources))
    assert path.read_bytes() == b"\1" * PAGE + b"\7" * ((1 << 20) - PAGE)


def test_an_exit_gives_up_and_says_so(fallback, processes, disk):
    path = disk.folder / "stuck"

    def write_and_leave():
        warnings.showwarning = lambda message, *_: child.say(str(message))
        sys.leaked = aio_handle(timeout=TIMEOUT)
        outwait(sys.leaked.async_pwrite, numpy.ones(PAGE, numpy.uint8), path)

    writer = processes.call(write_and_leave)
    assert writer.hear() is None
    assert "gave up on its transfers" in writer.hear()
    # The kernel lets a process go only once FUSE has answered it.
    disk.resume()
    assert writer.wait(PATIENCE) == 0


def test_an_interrupted_drop_gives_up_and_says_so(processes, disk):
    path = disk.folder / "stuck"

    def interrupt_in_mid_wait(number, frame):
        if frame.f_code.co_name == "settle":
            raise KeyboardInterrupt

    def drop():
        handle = aio_handle()
        handle.async_pwrite(numpy.ones(PAGE, numpy.uint8), path)
        signal.signal(signal.SIGALRM, interrupt_in_mid_wait)
        signal.setitimer(signal.ITIMER_REAL, 0.01, 0.01)
        with warnings.catch_warnings(record=True) as caught:
            del handle
        signal.setitimer(signal.ITIMER_REAL, 0)
        return [str(warning.message) for warning in caught]

    assert processes.call(drop).hear() == ["a swap handle gave up on its transfers: it was interrupted"]


def test_a_read_that_a_fork_overlaps_is_made_again(processes, disk):
    path = disk.folder / "stuck"

    def fork_in_mid_read():
        handle = aio_handle()
        target = handle.new_cpu_locked_tensor(PAGE, numpy.empty(0, numpy.uint8))
        handle.async_pread(target, path)
        child.wait_for_test()
        child.say(child.fork(lambda: None) > 0)
        return handle.wait(), set(target.tolist())

    reader = processes.call(fork_in_mid_read)
    assert disk.hear() == "held"
    reader.resume()
    assert reader.hear()
    disk.resume()
    assert reader.hear() == (1, {7})
    assert [disk.hear(), disk.hear()] == ["read", "read"]


def test_a_tensor_that_is_freed_under_its_read_is_an_error_and_spoils_no_other(disk):
    handle, target = aio_handle(), torch.zeros(PAGE, dtype=torch.uint8)
    handle.async_pread(target, disk.folder / "stuck")
    target.untyped_storage().resize_(0)
    others = [torch.zeros(PAGE, dtype=torch.uint8) for _ in range(50)]
    disk.resume()
    with pytest.raises(InvalidInputError, match="storage has been freed"):
        handle.wait()
    assert not any(other.any() for other in others)


@pytest.mark.parametrize("command", [["io-bench", "--folder"], ["io-tune", "--nvme-dir"]], ids=lambda it: it[0])
def test_the_commands_end(processes, disk, command):
    arguments = [*command, disk.folder, "--io-size", "1M", "--timeout", "1"]
    running = processes.start(*COMMAND, *arguments, stderr=subprocess.STDOUT)
    assert "the disk has made no progress for 1 s" in running.read_line()
    disk.resume()
    assert running.wait(PATIENCE) == 1


def test_the_doctor_names_it(processes, disk):
    running = processes.start(*COMMAND, "doctor", "--json", Path(disk.folder, "hidden"))
    while "the disk has not answered for 15 s" not in running.read_line():
        pass
    disk.resume()
    assert running.wait(PATIENCE) == 1
