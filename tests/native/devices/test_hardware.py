"""What only a real GPU can show, with the default settings."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

import headrace
from support.child import exit_code, fork

KEYS = [str(row) for row in range(8)]
ROW_ELEMENTS = 2 << 20
BUSY_CYCLES = 200_000_000


@pytest.fixture(autouse=True)
def default_staging(small_staging, monkeypatch, real):
    for name in ("BUFFER", "MEMORY", "FLUSH_BYTES"):
        monkeypatch.delenv(f"HEADRACE_STAGING_{name}")


def test_a_freed_result_is_not_overwritten_while_kernels_read_it(partition):
    for field, value in {"ones": 1, "twos": 2}.items():
        partition.put({field: torch.full((8, ROW_ELEMENTS), value, dtype=torch.int32)}, KEYS)
    sums = []
    for field in ["ones", "twos"] * 5:
        column = partition.get(KEYS, [field], device="cuda")[field]
        torch.cuda._sleep(BUSY_CYCLES)
        sums.append(column.sum())
        del column
    assert torch.stack(sums).tolist() == [8 * ROW_ELEMENTS, 16 * ROW_ELEMENTS] * 5


def test_a_put_waits_for_a_slow_kernel(partition):
    with torch.cuda.stream(torch.cuda.Stream()):
        column = torch.zeros(8, ROW_ELEMENTS, device="cuda")
        torch.cuda._sleep(BUSY_CYCLES)
        partition.put({"x": column.add_(3)}, KEYS)
    assert partition.get(KEYS)["x"].eq(3).all()


def test_jagged_columns_combine_and_pad_on_the_device(partition):
    partition.put({field: [torch.full((length,), 2.0) for length in (1, 3)] for field in "xy"}, KEYS[:2])
    landed = partition.get(KEYS[:2], device="cuda")
    assert (landed["x"] * landed["y"]).to_padded_tensor(0.0).tolist() == [[4, 0, 0], [4, 4, 4]]


def test_a_full_device_gives_a_take_its_rows_back(partition):
    partition.put({"x": torch.ones(8, ROW_ELEMENTS)}, KEYS)
    torch.cuda.empty_cache()
    torch.cuda.set_per_process_memory_fraction(0.0)
    try:
        with pytest.raises(torch.cuda.OutOfMemoryError):
            partition.take("task", ["x"], 8, device="cuda", max_attempts=1)
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    with partition.take("task", ["x"], 8, device="cuda", max_attempts=1) as batch:
        assert batch.keys == KEYS
        assert batch.data["x"].eq(1).all()


def test_a_graph_is_captured_while_the_stream_prefetches(partition):
    partition.put({"x": torch.arange(8)[:, None].expand(8, ROW_ELEMENTS)}, KEYS)
    partition.seal()
    sums = []
    for batch in partition.stream("task", ["x"], 1, device="cuda"):
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, capture_error_mode="thread_local"):
            total = batch.data["x"].sum()
        graph.replay()
        sums.append(total.item())
    assert sums == [row * ROW_ELEMENTS for row in range(8)]


def test_a_forked_child_is_refused_the_device_and_keeps_the_host(address, partition):
    partition.put({"x": torch.ones(1, 5)}, ["a"])
    partition.get(["a"], device="cuda")

    def child():
        with headrace.connect(address) as client:
            train = client.partition("train")
            with pytest.raises(headrace.InvalidInputError, match="fork"):
                train.get(["a"], device="cuda")
            assert train.get(["a"])["x"].tolist() == [[1] * 5]

    assert exit_code(fork(child)) == 0
    assert partition.get(["a"], device="cuda")["x"].sum().item() == 5


def test_threads_on_busy_streams_each_get_what_they_put(client):
    def work(seed):
        partition, generator = client.partition(str(seed)), torch.Generator("cuda").manual_seed(seed)
        with torch.cuda.stream(torch.cuda.Stream()):
            matches = []
            for _ in range(10):
                torch.cuda._sleep(BUSY_CYCLES // 50)
                column = torch.randint(1 << 30, (8, ROW_ELEMENTS // 4), generator=generator, device="cuda")
                partition.put({"x": column}, KEYS)
                matches.append(partition.get(KEYS, device="cuda")["x"].eq(column).all())
            return torch.stack(matches).tolist()

    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(work, range(4))) == [[True] * 10] * 4
