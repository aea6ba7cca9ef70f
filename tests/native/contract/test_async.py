import asyncio
import pickle

import pytest

import headrace
from support.deployments import wait_for_takes
from support.rows import assert_nothing_offered, numbered, take_keys


def test_the_twins_of_a_partition(address, partition):
    async def main():
        async with headrace.connect_async(address) as client:
            train = client.partition("train")
            await train.put_async({"x": [1, 2]}, ["a", "b"], tags=[{"n": 1}, {"n": 2}])
            assert await train.get_async(["b", "a"], ["x"]) == {"x": [2, 1]}
            await train.clear_async(["a"])
            assert await train.list_async() == partition.list() == {"b": {"n": 2}}
            await train.remove_async()
            with pytest.raises(headrace.NotFoundError, match='"b"'):
                await train.get_async(["b"])

    asyncio.run(main())


def test_the_twins_of_a_batch(partition):
    async def main():
        async with partition.take_async("task", ["x"], 1) as batch:
            await batch.put_async({"y": batch.data["x"]}, tags=[{"seen": True}])
        batch = await partition.take_async("task", ["x"], 1)
        await batch.acknowledge_async()
        batch.release()
        async with partition.take_async("task", ["x"], 1) as batch:
            await batch.clear_async()

    partition.put({"x": [1, 2, 3]}, ["a", "b", "c"])
    asyncio.run(main())
    assert (partition.list(), partition.get(["a"])) == ({"a": {"seen": True}, "b": {}}, {"x": [1], "y": [1]})
    assert_nothing_offered(partition)


def test_an_exception_gives_the_rows_back(partition):
    async def main():
        async with partition.take_async("task", [], 1):
            raise ZeroDivisionError

    partition.put(keys=["a"])
    with pytest.raises(ZeroDivisionError):
        asyncio.run(main())
    assert take_keys(partition, 1) == ["a"]


def test_hundreds_of_calls_share_a_loop(partition):
    async def round_trip(key):
        await partition.put_async({"x": [key * 1000]}, [key])
        return await partition.get_async([key])

    async def main():
        return await asyncio.gather(*map(round_trip, numbered(300)))

    assert asyncio.run(main()) == [{"x": [key * 1000]} for key in numbered(300)]


def test_a_take_waits_for_a_put_on_its_own_loop(partition):
    async def main():
        return await asyncio.gather(partition.take_async("task", ["x"], 1), partition.put_async({"x": [1]}))

    assert asyncio.run(main())[0].data == {"x": [1]}


def test_a_cancelled_take_takes_no_rows(address, partition):
    async def main():
        taking = asyncio.ensure_future(partition.take_async("task", [], 1))
        await asyncio.to_thread(wait_for_takes, address, 1)
        taking.cancel()
        with pytest.raises(asyncio.CancelledError):
            await taking
        await partition.put_async(keys=["a"])
        assert take_keys(partition, 1) == ["a"]

    asyncio.run(main())


def test_a_take_cancelled_as_its_rows_arrive_gives_them_back(partition):
    async def main():
        for key in numbered(50):
            taking = asyncio.ensure_future(partition.take_async("task", ["x"], 1))
            await asyncio.sleep(0)
            partition.put({"x": [key]}, [key])
            assert taking.cancel()
            await asyncio.wait([taking])
            assert take_keys(partition, 1) == [key]

    asyncio.run(main())


def test_a_cancelled_put_never_stores_what_its_source_became(partition):
    async def main():
        for attempt in range(20):
            source = bytearray(b"a" * (1 << 20))
            putting = asyncio.ensure_future(partition.put_async({"x": [pickle.PickleBuffer(source)]}, ["a"]))
            for _ in range(1 + attempt * 3):
                await asyncio.sleep(0)
            putting.cancel()
            await asyncio.wait([putting])
            source[:] = b"b" * len(source)
            assert bytes(partition.get(["a"])["x"][0]).strip(b"a") == b""

    partition.put({"x": [b"a"]}, ["a"])
    asyncio.run(main())
