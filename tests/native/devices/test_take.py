import asyncio
import threading

import pytest
import torch
from tensordict import TensorDict

import headrace
from headrace.torch import StreamDataset
from support.deployments import used_bytes, wait_for_takes
from support.equality import assert_identical
from support.tensors import jagged_noise, noise
from support.waiting import PATIENCE, wait_until


def fill(partition, rows):
    for row in range(rows):
        partition.put({"x": noise(1, 1000, seed=row)}, [str(row)])


def ready_keys(partition, count):
    """Waits for that many rows to be on offer, none of which may have a failed attempt."""
    with partition.take("task", ["x"], count, timeout=PATIENCE) as batch:
        return batch.keys


def run_out_of_memory(*_, **__):
    raise torch.cuda.OutOfMemoryError("simulated")


def test_a_take_lands_its_batch(train, gpu):
    fill(train, 1)
    with train.take("task", ["x"], 1, device="cuda") as batch:
        assert_identical(gpu.read(batch.data["x"]), noise(1, 1000))


@pytest.mark.parametrize("device", ["cuda:99", "xpu:99", "meta", "gpu", 1.5])
def test_an_absent_device_is_refused_before_a_row_is_taken(train, partition, device):
    fill(train, 1)
    for call in (train.take, train.stream):
        with pytest.raises(headrace.InvalidInputError, match=f"cannot use device {device!r}"):
            call("task", ["x"], 1, device=device, max_attempts=1)
    with pytest.raises(headrace.InvalidInputError, match="cannot use device"):
        train.get(["0"], device=device)
    assert partition.take("task", ["x"], 1, timeout=0).keys == ["0"]


@pytest.mark.parametrize("hook", ["on_allocation", "on_copy"])
def test_a_failure_while_landing_gives_back_rows_and_space(address, train, partition, simulated, hook):
    partition.put({"x": noise(1, 9000)}, ["0"])
    setattr(simulated, hook, run_out_of_memory)
    with pytest.raises(torch.cuda.OutOfMemoryError) as kept:
        train.take("task", ["x"], 1, device="cuda", max_attempts=1)
    assert ready_keys(partition, 1) == ["0"]
    partition.clear(["0"])
    wait_until(lambda: used_bytes(address) == 0)
    assert kept.traceback


@pytest.mark.parametrize(
    ("column", "owner", "function"),
    [
        (lambda: jagged_noise((4, 0), 1, [5, 7]), torch, "cat"),
        (lambda: [noise(2, 9), noise(3, 1)], torch.nested, "as_nested_tensor"),
        (lambda: TensorDict({"y": noise(2, 3)}, batch_size=[2]), TensorDict, "to"),
    ],
    ids=["inner_axis", "two_axes", "tensordict"],
)
def test_running_out_of_memory_in_a_layout_is_no_attempt(partition, simulated, monkeypatch, column, owner, function):
    partition.put({"x": column()}, ["a", "b"])
    with monkeypatch.context() as patch:
        patch.setattr(owner, function, run_out_of_memory)
        with pytest.raises(torch.cuda.OutOfMemoryError):
            partition.take("task", ["x"], 2, device="cuda", max_attempts=1)
    assert ready_keys(partition, 2) == ["a", "b"]


def test_a_row_that_cannot_be_unpickled_is_an_attempt(partition, simulated):
    class Unreadable:
        def __reduce__(self):
            return int, ("not a number",)

    partition.put({"x": [Unreadable()]}, ["a"])
    with pytest.raises(headrace.Error, match="not a number"):
        partition.take("task", ["x"], 1, device="cuda", max_attempts=1)
    wait_until(lambda: partition.list_set_aside("task"))


def test_a_failed_fence_gives_the_rows_back(partition, simulated):
    fill(partition, 1)
    simulated.are_fences_failing = True
    with pytest.raises(RuntimeError, match="simulated device error"):
        partition.take("task", ["x"], 1, device="cuda", max_attempts=1)
    assert ready_keys(partition, 1) == ["0"]


def test_a_stream_gives_each_batch_once_on_the_stream_that_asks(train, gpu):
    fill(train, 12)
    train.seal()
    batches = iter(train.stream("task", ["x"], 1, device="cuda"))
    for row in range(12):
        with gpu.stream(gpu.Stream()):
            assert_identical(gpu.read(next(batches).data["x"]), noise(1, 1000, seed=row))
    assert next(batches, None) is None


@pytest.mark.parametrize("depth", [1, 3])
def test_batches_land_ahead_and_go_back_without_an_attempt(partition, simulated, depth):
    fill(partition, 5)
    earlier = set(threading.enumerate())
    options = {"device": "cuda", "max_attempts": 1}
    ahead = StreamDataset(partition, "task", ["x"], 1, prefetch=depth, **options)
    for _ in partition.stream("task", ["x"], 1, **options) if depth == 1 else ahead:
        wait_until(lambda: simulated.async_copies == 1 + depth)
        break
    assert ready_keys(partition, 4) == ["1", "2", "3", "4"]
    assert [row.key for row in partition.list_set_aside("task")] == ["0"]
    wait_until(lambda: all(thread.name != "headrace-prefetch" for thread in set(threading.enumerate()) - earlier))


def test_a_batch_goes_back_in_the_middle_of_its_landing(partition, simulated):
    fill(partition, 2)
    is_landing, may_go_on = threading.Event(), threading.Event()

    def stall():
        if threading.current_thread() is not threading.main_thread():
            is_landing.set()
            may_go_on.wait(PATIENCE)

    simulated.on_allocation = stall
    for batch in partition.stream("task", ["x"], 1, device="cuda", max_attempts=1):
        batch.acknowledge()
        assert is_landing.wait(PATIENCE)
        break
    assert ready_keys(partition, 1) == ["1"]
    may_go_on.set()


def test_a_prefetch_that_fails_raises_in_its_turn_and_loses_nothing(partition, simulated):
    fill(partition, 2)
    simulated.on_allocation = lambda: threading.current_thread() is threading.main_thread() or run_out_of_memory()
    stream = partition.stream("task", ["x"], 1, device="cuda", max_attempts=1)
    assert next(stream).keys == ["0"]
    with pytest.raises(torch.cuda.OutOfMemoryError):
        next(stream)
    assert next(stream).keys == ["1"]


def test_a_stream_with_a_lease_takes_nothing_ahead(partition, simulated):
    fill(partition, 2)
    for _ in partition.stream("task", ["x"], 1, device="cuda", lease=60):
        assert ready_keys(partition, 1) == ["1"]
        break


def test_a_cancelled_wait_withdraws_the_prefetch(address, partition, simulated):
    fill(partition, 1)

    async def give_up():
        # The cancellation could otherwise meet the acknowledgement, which comes before the wait.
        stream = partition.stream_async("task", ["x"], 1, device="cuda", acknowledge=False)
        await (await anext(stream)).acknowledge_async()
        wait_for_takes(address, 1)
        with pytest.raises(asyncio.TimeoutError):
            await asyncio.wait_for(anext(stream), 0.05)
        wait_for_takes(address, 0)
        await partition.put_async({"x": noise(1, 3)}, ["late"])
        return (await anext(stream)).keys

    assert asyncio.run(give_up()) == ["late"]


@pytest.mark.parametrize("device", ["cuda", None])
def test_closing_a_loop_ends_a_wait_for_its_prefetch(partition, simulated, device):
    fill(partition, 1)

    async def close_while_waiting():
        loop = iter(StreamDataset(partition, "task", ["x"], 1, device=device))
        await anext(loop)
        asyncio.get_running_loop().call_later(0.05, loop.close)
        return await anext(loop, None)

    assert asyncio.run(close_while_waiting()) is None


def test_a_batch_that_is_released_after_the_seal_still_comes_again(partition, simulated):
    fill(partition, 1)
    partition.seal()
    stream = partition.stream("task", ["x"], 1, device="cuda")
    next(stream).release()
    assert [batch.keys for batch in stream] == [["0"]]


@pytest.mark.parametrize("device", ["cuda", None])
@pytest.mark.parametrize("share", [{}, {"rank": 0, "ranks": 1}])
def test_a_prefetch_that_still_waits_follows_a_filter_that_has_moved(partition, simulated, device, share):
    partition.put({"x": noise(1, 3)}, ["first"], tags=[{"version": 1}])
    where = {"version": {"<=": 1}}
    loop = iter(StreamDataset(partition, "task", ["x"], 1, device=device, where=where, timeout=PATIENCE, **share))
    assert next(loop).keys == ["first"]
    partition.put({"x": noise(1, 3)}, ["second"], tags=[{"version": 2}])
    where["version"]["<="] = 2

    async def next_before_the_prefetch_times_out():
        return await asyncio.wait_for(anext(loop), PATIENCE / 2)

    assert asyncio.run(next_before_the_prefetch_times_out()).keys == ["second"]


@pytest.mark.parametrize("device", ["cuda", None])
def test_a_prefetch_that_drained_an_old_filter_does_not_end_the_loop(address, partition, simulated, device):
    partition.put({"x": noise(2, 3)}, ["first", "second"], tags=[{"version": 1}, {"version": 2}])
    partition.seal()
    where, keys = {"version": 1}, []
    for batch in StreamDataset(partition, "task", ["x"], 1, device=device, where=where, timeout=PATIENCE):
        keys += batch.keys
        batch.acknowledge()
        wait_for_takes(address, 0)
        where["version"] += 1
    assert keys == ["first", "second"]


@pytest.mark.parametrize(("bound", "expected"), [(2, "second"), (3, "third")])
def test_a_batch_that_has_landed_is_kept_only_if_it_passes_the_moved_filter(partition, simulated, bound, expected):
    partition.put({"x": noise(3, 3)}, ["first", "second", "third"], tags=[{"version": n} for n in (1, 2, 3)])
    where = {"version": {">=": 1}}
    stream = partition.stream("task", ["x"], 1, device="cuda", where=where, timeout=PATIENCE)
    next(stream)
    wait_until(lambda: simulated.async_copies == 2)
    where["version"][">="] = bound
    assert next(stream).keys == [expected]


def test_ranks_in_lockstep_do_not_prefetch_each_others_rows(partition, simulated):
    fill(partition, 4)
    partition.seal()
    streams = [
        partition.stream("task", ["x"], 1, device="cuda", rank=rank, ranks=2, timeout=PATIENCE) for rank in range(2)
    ]
    steps = [sorted(key for batch in step for key in batch.keys) for step in zip(*streams, strict=True)]
    assert steps == [["0", "1"], ["2", "3"]]


def test_consumers_in_lockstep_can_do_without_prefetching(partition, simulated):
    fill(partition, 2)
    partition.seal()
    streams = [partition.stream("task", ["x"], 1, device="cuda", prefetch=0, timeout=0) for _ in range(2)]
    assert [next(stream).keys for stream in streams] == [["0"], ["1"]]
    with pytest.raises(headrace.InvalidInputError, match="prefetch"):
        partition.stream("task", ["x"], 1, prefetch=-1)
