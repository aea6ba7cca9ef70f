"""Races that only a real GPU can run, with the default settings."""

import pytest
import torch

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
