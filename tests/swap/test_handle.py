import errno
import os
import pickle

import numpy
import pytest
import torch

import headrace
from headrace import InvalidInputError
from headrace.swap import TransferError, aio_handle, aio_read, aio_write
from support import child
from support.waiting import in_threads


def settings_of(handle):
    names = ["block_size", "queue_depth", "single_submit", "overlap_events", "intra_op_parallelism", "alignment"]
    return [getattr(handle, f"get_{name}")() for name in names]


def test_the_settings_are_reported_and_survive_pickling():
    assert settings_of(aio_handle()) == [1 << 20, 128, False, False, 1, 512]
    assert settings_of(pickle.loads(pickle.dumps(aio_handle(512, 3, True, False, 4)))) == [512, 3, True, False, 4, 2048]


def test_transfers_run_in_order_and_are_counted(handle, path):
    targets = [torch.empty(30_001) for _ in range(5)]
    for value, target in enumerate(targets):
        assert handle.async_pwrite(torch.full([30_001], float(value)), path) == 0
        assert handle.pread(target, path, True, **{"async": True}) == 0
    assert handle.pwrite(torch.ones(1), path, True, False) == 11
    assert [target.unique().tolist() for target in targets] == [[0], [1], [2], [3], [4]]
    assert path.stat().st_mode & 0o777 == 0o600


def test_whole_file_calls_leave_the_count_and_errors_of_pending_transfers(handle, path):
    target = torch.empty(5)
    handle.async_pwrite(torch.ones(5), path)
    assert handle.read(target, path, True) == 0
    assert (target.tolist(), handle.wait()) == ([1] * 5, 1)
    handle.async_pwrite(target, "/dev/full")
    assert handle.write(target, path, False) == 0
    with pytest.raises(TransferError, match="/dev/full"):
        handle.wait()


def test_the_module_level_calls_move_whole_files(fallback, path):
    source, target = torch.arange(100_003), torch.empty(100_003, dtype=torch.int64)
    assert aio_write(source, path, 4096, 8, True, False, True) == 0
    assert aio_read(target, path, 1 << 20, 8, False, True, True) == 0
    assert torch.equal(target, source)


def test_a_descriptor_is_written_through_and_left_as_it_was(handle, path):
    data = numpy.arange(5000, dtype=numpy.int16)
    with path.open("ab") as file:
        handle.async_pwrite(data, file.fileno(), 10_000)
        handle.async_pwrite(data, fd=file.fileno())
        assert (handle.wait(), file.tell()) == (2, 0)
        file.write(b"end")
    assert path.read_bytes() == data.tobytes() * 2 + b"end"
    with path.open("rb") as file, pytest.raises(TransferError, match="Bad file descriptor"):
        handle.async_pwrite(data, file.fileno())


def test_validation_fails_when_other_bytes_read_back(handle):
    data = numpy.zeros(3 << 20, numpy.uint8)
    assert handle.pwrite(data, "/dev/zero", True, False) == 1
    data[2_500_000] = 1
    with pytest.raises(TransferError, match="validation failed at byte 2500000"):
        handle.pwrite(data, "/dev/zero", True, False)


def test_a_file_that_cannot_be_opened_raises_at_once(handle, tmp_path):
    os.mkfifo(tmp_path / "pipe")
    for name, code in [("absent", errno.ENOENT), ("", errno.EISDIR), ("pipe", errno.ESPIPE), ("a\0b", errno.EINVAL)]:
        with pytest.raises(TransferError) as caught:
            handle.async_pread(torch.empty(1), tmp_path / name)
        assert (caught.value.errno, caught.value.filename) == (code, str(tmp_path / name))
        assert isinstance(caught.value, headrace.Error)
        assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)
    assert handle.wait() == 0


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda path: aio_handle(block_size=0), "block size must be from 1 to"),
        (lambda path: aio_handle(queue_depth=1 << 40), "queue depth must be from 1 to 4096"),
        (lambda path: aio_handle(intra_op_parallelism=-1), "`intra_op_parallelism` must be at least 0"),
        (lambda path: aio_handle(block_size="1M"), "`block_size` must be an integer, not str"),
        (lambda path: aio_handle(single_submit="false"), "`single_submit` must be True or False"),
        (lambda path: aio_handle().sync_pwrite(torch.ones(1), path, -1), "`file_offset` must be at least 0"),
        (lambda path: aio_handle().sync_pwrite(torch.ones(1), None), "`filename` must be a path"),
        (lambda path: aio_handle().async_pwrite(torch.ones(1), path, fd=1), "not both"),
        (lambda path: aio_handle().pwrite(torch.ones(1), path, False), "`async` must be True or False"),
        (lambda path: aio_handle().pwrite(torch.ones(1), path, False, True, offset=1), "unexpected keyword 'offset'"),
        (lambda path: aio_handle().new_cpu_locked_tensor(-1, torch.ones(1)), "`num_elem` must be at least 0"),
    ],
)
def test_a_bad_argument_is_named(call, message, path):
    with pytest.raises(InvalidInputError, match=message):
        call(path)
    assert not path.exists()


def test_threads_may_share_a_handle(handle, tmp_path):
    def swap(index):
        for value in range(index * 100, index * 100 + 10):
            target = torch.zeros(3000, 2)[:, 0]
            assert handle.sync_pwrite(torch.full([3000], float(value)), tmp_path / str(index)) == 1
            assert handle.sync_pread(target, tmp_path / str(index)) == 1
            assert target.unique().tolist() == [value]

    in_threads(4, swap)


def test_a_forked_child_uses_the_handle_and_leaves_its_parent_s_transfers(fallback, processes, tmp_path):
    def fork_in_mid_transfer():
        handle, data = aio_handle(block_size=8192, intra_op_parallelism=2), numpy.arange(1 << 20)
        locked = handle.new_cpu_locked_tensor(len(data), data)

        def in_child():
            assert handle.wait() == 0
            assert handle.is_pinned(locked)
            assert handle.sync_pwrite(-data, tmp_path / "child") == 1

        handle.async_pwrite(data, tmp_path / "parent")
        handle.async_pread(locked, tmp_path / "parent")
        return child.exit_code(child.fork(in_child)), handle.wait(), bool((locked == data).all())

    assert processes.call(fork_in_mid_transfer).hear() == (0, 2, True)
    assert (tmp_path / "child").read_bytes() == (-numpy.arange(1 << 20)).tobytes()
