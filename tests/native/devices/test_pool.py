import pytest
import torch

import headrace
from headrace import _device
from headrace._device.staging import cut_into_pieces
from support.equality import assert_identical
from support.tensors import noise

PIECE = 4096


def land(partition, pieces, seed=0):
    """Gives what landed, and what should have."""
    column = noise(1, pieces * PIECE, dtype=torch.uint8, seed=seed)
    partition.put({"x": column}, ["a"])
    return partition.get(["a"], device="cuda")["x"], column


def check(simulated, landed, expected):
    assert_identical(simulated.read(landed), expected)


def test_below_the_limit_nothing_waits_for_the_device(partition, simulated):
    landed = land(partition, 8)
    assert (simulated.async_copies, simulated.waits, simulated.blocking_copies) == (8, 0, 0)
    check(simulated, *landed)


@pytest.mark.parametrize("buffers", [1, 2, 8])
def test_pinned_memory_is_capped_and_reused_only_behind_a_fence(partition, simulated, monkeypatch, buffers):
    monkeypatch.setenv("HEADRACE_STAGING_MEMORY", str(buffers * PIECE))
    for landed in [land(partition, 20, seed) for seed in range(2)]:
        check(simulated, *landed)
    assert (len(simulated.pinned), simulated.async_copies, simulated.blocking_copies) == (buffers, 40, 0)


@pytest.mark.parametrize(
    ("buffers", "size", "waits"), [("1", "1G", 8), ("4", "1G", 2), ("64", "8K", 4), ("64", "16K", 2)]
)
def test_a_fence_covers_a_batch_of_either_limit(simulated, monkeypatch, buffers, size, waits):
    monkeypatch.setenv("HEADRACE_STAGING_FLUSH_BUFFERS", buffers)
    monkeypatch.setenv("HEADRACE_STAGING_FLUSH_BYTES", size)
    source = noise(16 * PIECE, dtype=torch.uint8)
    staging = _device.open_device("cuda")
    landed = staging.upload(source)
    staging.hand_over([landed], staging.fence())
    assert simulated.waits == waits
    check(simulated, landed, source)


def test_finished_buffers_are_reused_before_more_are_pinned(partition, simulated):
    for seed in range(5):
        check(simulated, *land(partition, 2, seed))
    assert (len(simulated.pinned), simulated.waits) == (2, 0)


def test_when_pinning_fails_the_queue_is_drained(partition, simulated):
    simulated.pinned_count_max = 2
    check(simulated, *land(partition, 9))
    assert (simulated.async_copies, simulated.blocking_copies) == (9, 0)


def test_with_no_pinned_memory_copies_are_plain_until_there_is_some(partition, simulated):
    simulated.pinned_count_max = 0
    check(simulated, *land(partition, 3))
    assert_identical(_device.to_host(simulated.tensor(noise(2048))), noise(2048))
    assert (simulated.async_copies, simulated.blocking_copies) == (0, 5)
    simulated.pinned_count_max = None
    check(simulated, *land(partition, 3))
    assert simulated.async_copies == 3


@pytest.mark.parametrize("direction", ["to", "from"])
def test_a_buffer_whose_fence_failed_is_never_used_again(partition, simulated, direction):
    source, simulated.are_fences_failing = simulated.tensor(noise(1000)), True
    with pytest.raises(RuntimeError, match="simulated device error"):
        land(partition, 1) if direction == "to" else _device.to_host(source)
    simulated.are_fences_failing = False
    simulated.finish()
    (failed,) = simulated.pinned
    before = failed.clone()
    check(simulated, *land(partition, 30, seed=1))
    assert torch.equal(failed, before)
    assert len(simulated.pinned) == 8


def test_an_interrupted_wait_costs_no_buffer(partition, simulated):
    def interrupt():
        raise KeyboardInterrupt

    simulated.on_wait = interrupt
    with pytest.raises(KeyboardInterrupt):
        land(partition, 30)
    simulated.on_wait = lambda: None
    simulated.finish()
    landed = land(partition, 8, seed=1)
    assert simulated.waits == 0
    check(simulated, *landed)


def test_buffers_made_in_inference_mode_serve_outside_it(partition, simulated):
    with torch.inference_mode():
        land(partition, 2)
    assert not any(buffer.is_inference() for buffer in simulated.pinned)


def test_pieces_cover_five_gibibytes_exactly():
    lengths, reached = [3, 0, (5 << 30) + 1, 9], [0, 0, 0, 0]
    for parts in cut_into_pieces(lengths, 16 << 20):
        end = 0
        for column, start, place, length in parts:
            assert start == reached[column]
            assert end <= place < place + length <= 16 << 20
            reached[column], end = start + length, place + length
    assert reached == lengths


@pytest.mark.parametrize(("name", "value"), [("BUFFER", "1"), ("MEMORY", "lots"), ("FLUSH_BUFFERS", "0")])
def test_a_bad_setting_is_named(partition, simulated, monkeypatch, name, value):
    monkeypatch.setenv(f"HEADRACE_STAGING_{name}", value)
    with pytest.raises(headrace.InvalidInputError, match=f"HEADRACE_STAGING_{name}"):
        land(partition, 1)
