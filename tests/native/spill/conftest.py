import pytest

import headrace
from support.deployments import MIB


@pytest.fixture(params=["", "threads", "threads,buffered"], ids=["uring", "threads", "buffered"])
def engine(request, monkeypatch):
    """Servers that start in other processes use it."""
    monkeypatch.setenv("HEADRACE_IO", request.param)


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "spill"


@pytest.fixture
def server(request, processes, folder):
    if "engine" in request.fixturenames:
        request.getfixturevalue("engine")
    return processes.serve("--memory", str(4 * MIB), "--spill-dir", str(folder))


@pytest.fixture
def address(server):
    return server.address


@pytest.fixture
def embed(folder):
    """Starts a server in this process, and gives its address and a partition."""
    started = []

    def start(memory=4 * MIB, spill_dir=folder, **options):
        started.append(headrace.serve(memory, spill_dir=spill_dir, **options))
        return started[-1].address, headrace.connect(started[-1].address).partition("train")

    yield start
    for server in started:
        server.close()
