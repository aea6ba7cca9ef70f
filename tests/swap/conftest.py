import pytest

from headrace.swap import aio_handle


@pytest.fixture(params=["", "threads", "buffered", "threads,buffered"], ids=lambda value: value or "direct")
def fallback(request, monkeypatch):
    """Runs the test on each of the engine's ways, in this process and in those that it starts."""
    monkeypatch.setenv("HEADRACE_IO", request.param)
    return request.param


@pytest.fixture
def handle(fallback):
    return aio_handle(block_size=64 << 10, queue_depth=4, overlap_events=True, intra_op_parallelism=2)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "tensor.swp"
