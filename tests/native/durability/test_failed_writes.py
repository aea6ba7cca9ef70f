"""A failed write or sync is never confirmed, and its change is shown to nobody."""

import contextlib
import resource
import shutil
import subprocess

import pytest

import headrace
from support.spilling import are_intact, put_rows
from support.waiting import PATIENCE, in_background, wait_until

LENGTH = 20_000


@contextlib.contextmanager
def failing_writes(_, server):
    limits = resource.prlimit(server.pid, resource.RLIMIT_FSIZE)
    resource.prlimit(server.pid, resource.RLIMIT_FSIZE, (0, limits[1]))
    yield
    resource.prlimit(server.pid, resource.RLIMIT_FSIZE, limits)


@contextlib.contextmanager
def failing_syncs(processes, server):
    if not shutil.which("strace"):
        pytest.skip("strace is not installed")
    options = ["-f", "-o", "/dev/null", "-e", "trace=fsync,fdatasync", "-e", "inject=fsync,fdatasync:error=EIO"]
    tracer = processes.start("strace", *options, "-p", str(server.pid), stderr=subprocess.STDOUT)
    if "attached" not in (line := tracer.read_line()):
        pytest.skip(f"this host allows no tracing: {line}")
    yield
    tracer.terminate()
    tracer.wait()


@pytest.fixture(params=[failing_writes, failing_syncs])
def failing(request, processes):
    return lambda server: request.param(processes, server)


@pytest.fixture
def servers(prepare):
    """Their logs go to pipes, which are spared."""
    servers = prepare(units=1)
    servers.launch_controller(stderr=subprocess.PIPE).read_line()
    servers.launch_unit(0, stderr=subprocess.PIPE).read_line()
    return servers


def test_a_change_that_the_journal_cannot_take_waits_unseen(servers, train, connect, failing):
    def is_told_why():
        """Only once it has been turned away."""
        with pytest.raises(headrace.DeadlineError) as raised:
            onlooker.take("task", ["x"], 2, timeout=2)
        return ".journal" in str(raised.value)

    put_rows(train, ["a"], LENGTH)
    onlooker = connect(servers)
    with failing(servers.controller):
        putting = in_background(train.put, {"x": ["keyless"]}, tags=[{"n": 1}])
        assert any(b"nothing is confirmed" in line for line in servers.controller.stderr)
        wait_until(is_told_why)
        assert not putting.done()
    putting.result(PATIENCE)
    servers.restart()
    train.seal()
    assert [batch.tags for batch in train.stream("task", ["x"], 9)] == [[{}, {"n": 1}]]


def test_a_put_whose_cells_cannot_be_written_fails_and_leaves_nothing(servers, train, failing):
    put_rows(train, ["a"], LENGTH)
    with failing(servers.units[0]):
        with pytest.raises(headrace.Error, match=r"too large|Input/output"):
            put_rows(train, ["refused"], LENGTH, timeout=0.3)
        assert are_intact(train, ["a"], LENGTH)
    put_rows(train, ["b"], LENGTH)
    servers.restart()
    assert list(train.list()) == ["a", "b"]
    assert are_intact(train, ["a", "b"], LENGTH)
