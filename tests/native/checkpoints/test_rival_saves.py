"""Saves to one path where locks do nothing, and who may read what was saved."""

import errno
import resource
import signal
import stat

import pytest

import headrace
from support.census import files_under
from support.child import say, wait_for_test
from support.deployments import MIB
from support.pausing import pause_process
from support.system_calls import disable_locks
from support.waiting import PATIENCE, wait_until


def draft_count(path):
    return len(files_under(path.parent).keys() - {path})


@pytest.mark.parametrize("lock_error", [0, errno.ENOSYS], ids=["local", "absent"])
def test_a_save_that_was_overtaken_fails_and_leaves_the_other_whole(processes, client, partition, path, lock_error):
    def saver(address):
        def save():
            disable_locks(lock_error)
            connection = headrace.connect(address)
            say("connected")
            wait_for_test()
            try:
                connection.save_checkpoint(path)
            except headrace.Error as error:
                return str(error)

        child = processes.call(save)
        assert child.hear() == "connected"
        return child

    servers = [processes.serve("--memory", "16M") for _ in range(2)]
    for server, value in zip(servers, ["slow", "quick" * 1000], strict=True):
        with headrace.connect(server.address) as writer:
            writer.partition("train").put({"x": [value]}, ["a"])
    slow, quick = (saver(server.address) for server in servers)

    # Its save opens the draft, and then waits for the server.
    pause_process(servers[0].pid)
    slow.resume()
    wait_until(lambda: draft_count(path) == 1)
    # Or it would give up on the silent server, should the other save take long.
    pause_process(slow.pid)
    quick.resume()
    assert quick.hear() is None
    for process in (servers[0], slow):
        process.send_signal(signal.SIGCONT)
    outcome = slow.hear()

    client.load_checkpoint(path)
    assert partition.get(["a"]) == {"x": ["quick" * 1000]}
    assert "another save" in outcome
    assert list(path.parent.iterdir()) == [path]


def test_the_drafts_of_killed_saves_do_not_pile_up(address, client, partition, processes, path):
    def save_and_die():
        disable_locks()
        signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
        connection = headrace.connect(address)
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_FSIZE, (MIB, MIB))
        connection.save_checkpoint(path)

    partition.put({"x": [b"x" * 4 * MIB]})
    path.with_name(f"{path.name}.tmp").write_bytes(b"HEADRACE")
    for _ in range(3):
        assert processes.call(save_and_die).wait(PATIENCE) == -signal.SIGXFSZ
        assert draft_count(path) == 1
    client.save_checkpoint(path)
    assert list(path.parent.iterdir()) == [path]


def test_a_checkpoint_is_for_its_owner_only(client, path):
    client.save_checkpoint(path)
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
