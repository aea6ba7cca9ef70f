"""A load that fails changes nothing, and a save that fails leaves the previous file."""

import fcntl
import os
import resource
import signal

import pytest

import headrace
from support.deployments import MIB, start_cluster, used_bytes
from support.rows import assert_nothing_offered, contents, numbered
from support.waiting import PATIENCE, wait_until

# The magic, version 3, and their checksum.
VERSION_3_HEADER = bytes.fromhex("484541445241434503000000000000007e78102049c35e9c")


@pytest.fixture
def saved(client, partition, path):
    """The bytes of a file with two chunks."""
    partition.put({"x": ["one", "two"]}, ["a", "b"], tags=[{"n": 1}, {}], groups=[1, 1])
    partition.put({"y": [b"three"]}, ["c"])
    partition.take("task", ["x"], 1).acknowledge()
    client.save_checkpoint(path)
    partition.remove()
    return path.read_bytes()


@pytest.fixture
def untouched(saved, address, partition):
    """Rows and a lease that have to outlast the test."""
    wait_until(lambda: used_bytes(address) == 0)
    partition.put({"x": ["running"]}, ["a"], tags=[{"n": 2}])
    before, used = contents(partition), used_bytes(address)
    with partition.take("task", ["x"], 1):
        yield
    assert contents(partition) == before
    assert_nothing_offered(partition)
    wait_until(lambda: used_bytes(address) == used)


def assert_all_refused(client, path, files):
    for damaged in files:
        path.write_bytes(damaged)
        with pytest.raises(headrace.CorruptDataError, match=f"{path.name}.*damaged"):
            client.load_checkpoint(path)


def test_every_truncation_is_refused(transport, client, path, saved, untouched):
    assert_all_refused(client, path, (saved[:length] for length in range(len(saved))))


def test_every_flipped_bit_is_refused(client, path, saved, untouched):
    number = int.from_bytes(saved, "little")
    flipped = ((number ^ 1 << bit).to_bytes(len(saved), "little") for bit in range(8 * len(saved)))
    assert_all_refused(client, path, flipped)


def test_sections_that_are_swapped_repeated_or_added_are_refused(saver, path, saved, untouched):
    header, sections, start = saved[:24], [], 24
    while start < len(saved):
        end = start + 16 + int.from_bytes(saved[start : start + 8], "little")
        sections.append(saved[start:end])
        start = end
    assert len(sections) == 6
    orders = [(0, 1, 4, 5, 2, 3), (0, 1, 2, 3, 2, 3), (0, 1, 2, 3, 4, 5, 5)]
    files = [header + b"".join(sections[index] for index in order) for order in orders]
    assert_all_refused(saver, path, [*files, saved + b"\n"])


def test_a_section_that_no_memory_could_hold_is_refused_unread(client, path, saved, untouched):
    length = 2 * os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    path.write_bytes(saved[:24] + length.to_bytes(8, "little"))
    os.truncate(path, length + 64)
    with pytest.raises(headrace.CorruptDataError, match="larger than this host's memory"):
        client.load_checkpoint(path)


def test_a_newer_version_is_refused_with_both_versions(client, path, saved, untouched):
    path.write_bytes(VERSION_3_HEADER + saved[24:])
    with pytest.raises(headrace.InvalidInputError, match=r"version 3.*version.* 2"):
        client.load_checkpoint(path)


def test_a_path_that_is_no_file_is_named(saver, tmp_path, untouched):
    os.mkfifo(tmp_path / "pipe")
    for call, target, error in [
        (saver.load_checkpoint, tmp_path / "absent", headrace.NotFoundError),
        (saver.load_checkpoint, tmp_path / "pipe", headrace.InvalidInputError),
        (saver.load_checkpoint, tmp_path, headrace.InvalidInputError),
        (saver.save_checkpoint, tmp_path, headrace.InvalidInputError),
        (saver.save_checkpoint, tmp_path / "absent" / "file", headrace.NotFoundError),
    ]:
        with pytest.raises(error, match=target.name):
            call(target)


def test_a_load_with_no_room_changes_nothing(transport, client, partition, path):
    for key in numbered(48):
        partition.put({"x": [b"x" * MIB]}, [key])
    client.save_checkpoint(path)
    # The first chunk fits, and the second does not.
    with headrace.serve(44 * MIB) as server, headrace.connect(server.address) as small:
        small.partition("train").put({"x": ["running"]}, ["a"])
        used = used_bytes(server.address)
        with pytest.raises(headrace.StoreFullError, match="has to fit"):
            small.load_checkpoint(path)
        assert contents(small.partition("train")) == {"a": ({}, {"x": ["running"]})}
        wait_until(lambda: used_bytes(server.address) == used)


def test_a_load_takes_the_room_of_one_just_before_it(client, partition, path):
    partition.put({"x": [b"x" * MIB for _ in range(12)]}, numbered(12))
    client.save_checkpoint(path)
    with headrace.serve(32 * MIB) as server, headrace.connect(server.address) as small:
        for _ in range(20):
            small.load_checkpoint(path)
        assert len(small.partition("train").list()) == 12


@pytest.mark.parametrize("is_killed", [False, True], ids=["fails", "killed"])
def test_a_save_that_stops_leaves_the_previous_file(address, client, partition, processes, path, saved, is_killed):
    def save():
        connection = headrace.connect(address)
        # At this size the system fails the write, or kills the process if the signal is not ignored.
        signal.signal(signal.SIGXFSZ, signal.SIG_DFL if is_killed else signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_FSIZE, (MIB, MIB))
        try:
            connection.save_checkpoint(path)
        except headrace.Error as error:
            return type(error).__name__

    partition.put({"x": [b"x" * 4 * MIB]})
    child = processes.call(save)
    if is_killed:
        assert child.wait(PATIENCE) == -signal.SIGXFSZ
    else:
        assert child.hear() == "StoreFullError"
        assert list(path.parent.iterdir()) == [path]
    assert path.read_bytes() == saved

    partition.remove()
    wait_until(lambda: used_bytes(address) == 0)
    client.save_checkpoint(path)
    client.load_checkpoint(path)
    assert list(path.parent.iterdir()) == [path]


def test_a_save_is_refused_once_cells_are_lost(processes, path, saved):
    controller, (unit,) = start_cluster(processes, 1, 32 * MIB)
    with headrace.connect(controller.address) as client:
        client.partition("train").put({"x": ["lost"]})
        unit.crash()
        with pytest.raises(headrace.UnavailableError):
            client.save_checkpoint(path)
    wait_until(lambda: list(path.parent.iterdir()) == [path])
    assert path.read_bytes() == saved


def test_a_second_save_to_the_same_path_is_refused(client, path, saved):
    with path.with_name(f"{path.name}.tmp").open("w") as draft:
        fcntl.flock(draft, fcntl.LOCK_EX)
        with pytest.raises(headrace.InvalidInputError, match="another save"):
            client.save_checkpoint(path)
    assert path.read_bytes() == saved
