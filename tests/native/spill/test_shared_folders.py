"""Whose folders a starting server removes, where locks are local to a host or absent."""

import errno
import os

import pytest

import headrace
from support.child import exit_code, fork, say, wait_for_test
from support.hosts import call_in, container, host
from support.system_calls import disable_locks
from support.waiting import PATIENCE


@pytest.fixture
def spill(processes, folder):
    """Starts a server with spilled rows. When resumed, it says whether they are intact, and dies."""

    def spill(prefix=(), lock_error=None):
        def serve():
            if lock_error is not None:
                disable_locks(lock_error)
            server = headrace.serve("1M", spill_dir=folder)
            train, rows = headrace.connect(server.address).partition("train"), [os.urandom(100_000) for _ in range(40)]
            train.put({"x": rows}, [str(row) for row in range(40)])
            say("spilled")
            wait_for_test()
            try:
                say(train.get([str(row) for row in range(40)])["x"] == rows)
            except headrace.Error as error:
                say(repr(error))
            os._exit(1)

        child = call_in(processes, prefix, serve)
        assert child.hear() == "spilled"
        return child

    return spill


@pytest.fixture
def start_and_stop(processes, folder):
    def start_and_stop(prefix=(), lock_error=None):
        def serve():
            if lock_error is not None:
                disable_locks(lock_error)
            headrace.serve("1M", spill_dir=folder).close()

        assert call_in(processes, prefix, serve).wait(PATIENCE) == 0

    return start_and_stop


def check_and_crash(server):
    server.resume()
    assert server.hear() is True
    assert server.wait(PATIENCE) == 1


@pytest.mark.parametrize("is_another_kernel", [True, False], ids=["host", "container"])
@pytest.mark.parametrize("mounts", ["both", "owner", "newcomer"])
def test_a_live_folder_behind_another_mount_is_left(spill, start_and_stop, folder, tmp_path, is_another_kernel, mounts):
    """The one who does not mount it stands for the host that exports its own disk."""
    owner, newcomer = (
        host(tmp_path, is_another_kernel=is_another_kernel, mounting=folder if mounts in ("both", it) else None)
        for it in ("owner", "newcomer")
    )
    server = spill(owner)
    start_and_stop(newcomer)
    check_and_crash(server)


@pytest.mark.parametrize(("owner", "newcomer"), [(0, 0), (0, None), (None, 0), (errno.ENOSYS, errno.ENOSYS)])
def test_without_locks_a_folder_is_removed_once_its_process_is_gone(spill, start_and_stop, folder, owner, newcomer):
    server = spill(lock_error=owner)
    start_and_stop(lock_error=newcomer)
    check_and_crash(server)
    start_and_stop(lock_error=newcomer)
    assert os.listdir(folder) == []


@pytest.mark.parametrize("is_another_kernel", [True, False], ids=["host", "container"])
def test_without_locks_a_process_that_cannot_be_seen_counts_as_alive(
    spill, start_and_stop, tmp_path, is_another_kernel
):
    server = spill(lock_error=0)
    start_and_stop(host(tmp_path, is_another_kernel=is_another_kernel), lock_error=0)
    check_and_crash(server)


@pytest.mark.parametrize("event", ["reboot", "new container"])
def test_a_dead_folder_on_a_local_disk_is_removed(spill, start_and_stop, folder, tmp_path, event):
    server = spill(host(tmp_path) if event == "reboot" else container())
    start_and_stop()
    check_and_crash(server)
    start_and_stop()
    assert os.listdir(folder) == []


def test_a_dead_folder_on_a_shared_file_system_is_removed_by_its_own_host(processes, folder, tmp_path):
    def crash_and_restart():
        exit_code(fork(lambda: (headrace.serve("1M", spill_dir=folder), os._exit(1))))
        left = len(os.listdir(folder))
        headrace.serve("1M", spill_dir=folder).close()
        return left, os.listdir(folder)

    assert call_in(processes, host(tmp_path, mounting=folder), crash_and_restart).hear() == (1, [])


def test_a_folder_that_names_no_owner_is_removed_only_from_a_local_disk(start_and_stop, folder, tmp_path):
    unnamed = folder / "headrace-0123456789abcdef"
    unnamed.mkdir(parents=True)
    for name in ("lock", "0.bin"):
        (unnamed / name).touch()
    start_and_stop(lock_error=0)
    start_and_stop(host(tmp_path, mounting=folder))
    assert sorted(os.listdir(unnamed)) == ["0.bin", "lock"]
    start_and_stop()
    assert os.listdir(folder) == []
