"""A Ray worker imports the same `transfer_queue` as its driver, and the two exchange its objects."""

import ray

import transfer_queue as tq


@ray.remote
def inspect(handle):
    import transfer_queue

    return transfer_queue.__file__, type(handle) is transfer_queue.KVBatchMeta, handle.keys


ray.init("local", num_cpus=1, object_store_memory=100 << 20)
handle = tq.KVBatchMeta(keys=["a"], tags=[{}], partition_id="train")
assert "/headrace/drop-in/" in tq.__file__
assert ray.get(inspect.remote(handle)) == (tq.__file__, True, ["a"])
ray.shutdown()
