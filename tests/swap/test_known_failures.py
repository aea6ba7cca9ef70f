"""Ways in which swap engines have lost data, leaked or aborted."""

import errno
import gc
import itertools
import mmap
import multiprocessing
import os
import pickle
import resource
import signal
import subprocess
import sys
import threading
from pathlib import Path

import numpy
import psutil
import pytest
from numpy.testing import assert_array_equal

from headrace import InvalidInputError
from headrace.swap import TransferError, aio_handle
from support.processes import run_command
from support.waiting import wait_until


def noise(length, seed=0):
    return numpy.random.default_rng(seed).integers(1, 256, length, numpy.uint8)


@pytest.mark.parametrize("is_locked", [False, True], ids=["ordinary", "locked"])
def test_any_length_at_any_offset_is_written_whole_and_alone(handle, path, is_locked):
    for length, offset in [(1, 0), (511, 1), (4097, 0), (4096, 512), (200_001, 4095), (200_001, 8192), (9, 299_999)]:
        expected = noise(300_000, seed=1).tobytes()
        path.write_bytes(expected)
        source, target = (
            handle.new_cpu_locked_tensor(length, noise(0)) if is_locked else numpy.empty(length, numpy.uint8)
            for _ in range(2)
        )
        source[:] = noise(length)
        assert handle.sync_pwrite(source, path, offset) == 1
        assert path.read_bytes() == expected[:offset] + source.tobytes() + expected[offset + length :]
        assert handle.sync_pread(target, path, offset) == 1
        assert_array_equal(target, source)


def test_a_failed_write_raises_once_the_others_have_ended(handle, path):
    data = noise(1 << 20)
    for place in ["/dev/full", path, "/dev/full"]:
        assert handle.async_pwrite(data, place) == 0
    with pytest.raises(RuntimeError, match=r"No space left.*first of 2 failures among 3.*/dev/full") as caught:
        handle.wait()
    assert caught.value.errno == errno.ENOSPC
    assert path.read_bytes() == data.tobytes()
    assert handle.wait() == 0


@pytest.fixture
def mount_ext4(processes, tmp_path):
    """Makes a file system of 16 MiB, which ends with the one process that has it mounted."""

    def mount(*options, room="32M"):
        script = f'mkdir "$0.tmp" && mount -t tmpfs -o size={room} none "$0.tmp" && ln -s "$0.tmp/image" "$0.img" && '
        script += 'truncate -s 16M "$0.img" && mkdir "$0" && mkfs.ext4 -q "$0.img" && mount -o "$1" "$0.img" "$0"'
        arguments = [str(tmp_path / "ext4"), ",".join(["loop", *options])]
        command = ["unshare", "-m", "sh", "-c", f"{script} && echo mounted && exec sleep 600", *arguments]
        holder = processes.start(*command, stderr=subprocess.DEVNULL)
        if not holder.stdout.readline():
            pytest.skip("this host allows no loop mount")
        return Path(f"/proc/{holder.pid}/root{arguments[0]}")

    return mount


def test_a_write_that_does_not_fit_leaves_the_room_that_there_was(handle, mount_ext4):
    path, data = mount_ext4() / "swap", noise(8 << 20)
    assert handle.sync_pwrite(data[:4096], path) == 1
    with pytest.raises(TransferError, match="No space left"):
        handle.sync_pwrite(noise(32 << 20), path)
    assert (path.read_bytes(), path.stat().st_blocks * 512) == (data[:4096].tobytes(), 4096)
    assert handle.sync_pwrite(data, path.with_name("other")) == 1


def test_a_write_that_the_device_fails_is_an_error(handle, mount_ext4):
    # The image is sparse, and what holds it is smaller than it.
    with pytest.raises(TransferError, match=r"No space left|Input/output error"):
        handle.sync_pwrite(noise(8 << 20), mount_ext4(room="4M") / "swap")


def test_a_file_system_that_only_accepts_the_flag_for_direct_io_is_reported(mount_ext4):
    folder = mount_ext4("data=journal")
    assert "does not offer it" in run_command("doctor", str(folder)).stdout


def test_a_file_that_cannot_grow_is_an_error_and_not_a_short_file(fallback, processes, path):
    def write_past_the_limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))
        try:
            return aio_handle().sync_pwrite(numpy.ones(1 << 20, numpy.uint8), path)
        except TransferError as error:
            return errno.errorcode[error.errno]

    assert processes.call(write_past_the_limit).hear() == "EFBIG"


@pytest.mark.parametrize("stored", [0, 100, 4096, 99_999])
def test_reading_a_short_file_raises(handle, path, stored):
    path.write_bytes(noise(stored).tobytes())
    with pytest.raises(TransferError, match="the file is shorter than") as caught:
        handle.sync_pread(numpy.empty(100_000, numpy.uint8), path)
    assert caught.value.filename == str(path)
    target = numpy.empty(stored, numpy.uint8)
    assert handle.sync_pread(target, path) == 1
    assert_array_equal(target, noise(stored))


def test_a_wait_with_nothing_pending_returns_zero(handle, path):
    assert handle.wait() == 0
    handle.async_pwrite(noise(10), path)
    assert [handle.wait(), handle.wait()] == [1, 0]


def test_dropping_a_handle_finishes_its_transfers(fallback, path):
    handle, target = aio_handle(), numpy.zeros((4 << 20, 2), numpy.uint8)[:, 0]
    handle.async_pwrite(noise(4 << 20), path)
    handle.async_pread(target, path)
    del handle
    assert_array_equal(target, noise(4 << 20))


def test_dropping_a_handle_tells_of_a_failure(fallback):
    handle = aio_handle()
    handle.async_pwrite(noise(10), "/dev/full")
    with pytest.warns(RuntimeWarning, match="nobody waited for.*No space left"):
        del handle


def test_an_exit_finishes_pending_writes(fallback, processes, path):
    def write_and_leave():
        sys.leaked = aio_handle(block_size=4096, queue_depth=1)
        sys.leaked.async_pwrite(numpy.full(2 << 20, 7, numpy.uint8), path)

    assert processes.call(write_and_leave).wait() == 0
    assert path.read_bytes() == b"\7" * (2 << 20)


@pytest.mark.parametrize("method", ["fork", "forkserver", "spawn"])
def test_a_process_of_multiprocessing_finishes_pending_writes(processes, path, method):
    def write_in_a_child():
        handle = aio_handle(block_size=4096, queue_depth=1)
        code = "import sys; sys.leaked = handle; handle.async_pwrite(data, path)"
        names = {"handle": handle, "data": numpy.full(8 << 20, 7, numpy.uint8), "path": path}
        process = multiprocessing.get_context(method).Process(target=exec, args=(code, names))
        process.start()
        process.join()
        return process.exitcode

    assert processes.call(write_in_a_child).hear() == 0
    assert path.read_bytes().count(7) == 8 << 20


def test_a_whole_read_does_not_return_what_a_failed_write_has_left(handle):
    handle.async_pwrite(noise(10), "/dev/full")
    with pytest.raises(TransferError, match="a pending transfer failed: No space left"):
        handle.read(noise(10), "/dev/full", False)
    with pytest.raises(TransferError, match="No space left"):
        handle.wait()


def test_a_handle_that_was_pickled_with_five_settings_opens():
    assert pickle.loads(b"cheadrace.swap\naio_handle\n(I512\nI3\nI01\nI00\nI4\ntR.").get_queue_depth() == 3


def test_offsets_past_32_bits_do_not_wrap(handle, path):
    data, target = noise(300_000), numpy.empty(300_000, numpy.uint8)
    for offset in [(1 << 31) - 5, (1 << 32) - 4096, (1 << 33) + 1]:
        handle.sync_pwrite(data, path, offset)
        handle.sync_pread(target, path, offset)
        assert path.stat().st_size == offset + len(data)
        assert_array_equal(target, data)
        with path.open("rb") as file:
            assert os.pread(file.fileno(), len(data), offset) == data.tobytes()


def test_a_length_past_32_bits_does_not_wrap(fallback):
    def bytes_written():
        return psutil.Process().io_counters().write_chars

    # Neither untouched memory nor this device costs anything.
    source, before = numpy.frombuffer(mmap.mmap(-1, (1 << 32) + 5), numpy.uint8), bytes_written()
    assert aio_handle(block_size=1 << 30).sync_pwrite(source, "/dev/null") == 1
    # The kernel does not count what goes through io_uring.
    assert "threads" not in fallback or bytes_written() - before >= len(source)


def test_no_descriptor_or_thread_is_leaked(fallback, path):
    def use_a_handle():
        handle = aio_handle(block_size=4096, intra_op_parallelism=2)
        for _ in range(10):
            handle.sync_pwrite(noise(20_000), path, 3)
            with pytest.raises(TransferError):
                handle.sync_pread(noise(30_000), path)
            with pytest.raises(TransferError):
                handle.sync_pread(noise(1), path.parent)
        assert str(path) not in [file.path for file in process.open_files()]

    process = psutil.Process()
    gc.collect()
    descriptors, threads = process.num_fds(), process.num_threads()
    for _ in range(3):
        use_a_handle()
    gc.collect()
    wait_until(lambda: process.num_fds() <= descriptors and process.num_threads() <= threads)


def test_more_transfers_may_be_pending_than_files_may_be_open(fallback, processes, tmp_path):
    def write_many():
        resource.setrlimit(resource.RLIMIT_NOFILE, (100, 100))
        handle, data = aio_handle(), numpy.ones(4096, numpy.uint8)
        for index in range(400):
            handle.async_pwrite(data, tmp_path / str(index))
        return handle.wait()

    assert processes.call(write_many).hear() == 400


def test_locked_memory_lasts_exactly_as_long_as_its_views(handle):
    def is_mapped(address):
        ranges = (line.split()[0].split("-") for line in Path("/proc/self/maps").read_text().splitlines())
        return any(int(start, 16) <= address < int(end, 16) for start, end in ranges)

    for is_freed in [False, True]:
        locked = handle.new_cpu_locked_tensor(8 << 20, noise(0))
        view, address = locked[100:200], locked.ctypes.data
        view[:] = 5
        if is_freed:
            assert handle.free_cpu_locked_tensor(locked)
        del locked
        assert view.sum() == 500
        assert is_mapped(address)
        del view
        assert not is_mapped(address)


def test_other_threads_run_during_a_wait(fallback, path):
    def has_another_thread_run():
        may_run, ran = threading.Lock(), []
        may_run.acquire()
        other = threading.Thread(target=lambda: ran.append(may_run.acquire()))
        other.start()
        handle.async_pwrite(data, path)
        may_run.release()
        handle.wait()
        has_run = bool(ran)
        other.join()
        return has_run

    handle, data, interval = aio_handle(block_size=4096, queue_depth=1), noise(1 << 20), sys.getswitchinterval()
    # A thread then loses the GIL only by letting go of it.
    sys.setswitchinterval(1000)
    try:
        wait_until(has_another_thread_run)
    finally:
        sys.setswitchinterval(interval)


def test_an_interrupted_wait_loses_nothing(fallback, processes, path):
    def interrupt_in_mid_wait(number, frame):
        if frame.f_code.co_name == "settle":
            raise KeyboardInterrupt

    def wait_twice():
        handle, target = aio_handle(block_size=4096, queue_depth=1), numpy.zeros((2 << 20, 2), numpy.uint8)[:, 0]
        handle.async_pwrite(numpy.ones(2 << 20, numpy.uint8), path)
        handle.async_pread(target, path)
        signal.signal(signal.SIGALRM, interrupt_in_mid_wait)
        try:
            signal.setitimer(signal.ITIMER_REAL, 0.0002)
            handle.wait()
        except KeyboardInterrupt:
            return handle.wait(), bool(target.all())
        # The alarm came too early or too late.
        signal.setitimer(signal.ITIMER_REAL, 0)
        return None

    assert processes.call(lambda: wait_until(wait_twice)).hear() == (2, True)


def test_a_wait_that_is_interrupted_at_any_line_counts_each_transfer_once(path):
    def interrupt(frame, event, _):
        if frame.f_code.co_name != "settle":
            return None
        if event == "line" and next(lines_left) == 0:
            raise KeyboardInterrupt
        return interrupt

    for fatal_line in itertools.count():
        lines_left = itertools.count(fatal_line, -1)
        handle, target = aio_handle(), numpy.zeros((64, 2), numpy.uint8)[:, 0]
        handle.async_pwrite(numpy.ones(64, numpy.uint8), path)
        handle.async_pread(target, path)
        sys.settrace(interrupt)
        try:
            handle.wait()
            break
        except KeyboardInterrupt:
            assert (handle.wait(), target.all()) == (2, True)
        finally:
            sys.settrace(None)
    assert fatal_line > 4


def test_it_needs_no_compiler_no_libaio_and_no_torch(fallback, processes, path, monkeypatch):
    def swap_an_array():
        aio_handle().sync_pwrite(numpy.arange(3, dtype=numpy.uint8), path)
        return "libaio" in Path("/proc/self/maps").read_text(), "torch" in sys.modules

    monkeypatch.setenv("PATH", "")
    assert processes.call(swap_an_array).hear() == (False, False)
    assert path.read_bytes() == b"\0\1\2"


def test_the_limit_on_locked_memory_is_no_obstacle(fallback, processes, path):
    def swap_with_no_allowance():
        import ctypes

        resource.setrlimit(resource.RLIMIT_MEMLOCK, (0, 0))
        # Root is above the limit until it gives up its capabilities.
        version_3_of_this_process, none = (ctypes.c_uint32 * 2)(0x20080522, 0), (ctypes.c_uint32 * 6)()
        assert ctypes.CDLL(None).capset(version_3_of_this_process, none) == 0
        handle = aio_handle()
        locked = handle.new_cpu_locked_tensor(16 << 20, numpy.empty(0, numpy.uint8))
        locked[:] = 9
        status = Path("/proc/self/status").read_text()
        return status.split("VmLck:")[1].split()[0], handle.is_pinned(locked), handle.sync_pwrite(locked, path)

    assert processes.call(swap_with_no_allowance).hear() == ("0", True, 1)
    assert path.read_bytes() == b"\x09" * (16 << 20)


def test_a_shorter_write_of_the_whole_file_leaves_no_tail(handle, path):
    long, short = noise(50_000), noise(777, seed=1)
    handle.write(long, path, False)
    handle.write(short, path, True)
    assert path.read_bytes() == short.tobytes()


def test_a_shorter_write_of_a_part_keeps_the_tail_and_a_whole_read_notices(handle, path):
    long, short = noise(50_000), noise(777, seed=1)
    for write_part in [lambda: handle.sync_pwrite(short, path), lambda: handle.write(short, path, False, 0)]:
        handle.write(long, path, False)
        write_part()
        assert path.read_bytes() == short.tobytes() + long[777:].tobytes()
        with pytest.raises(InvalidInputError, match="has 50000 bytes, not 777"):
            handle.read(short, path, False)
