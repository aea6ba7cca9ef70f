"""Made the files beside it, which stand for all checkpoints of format version 1. They must never be made again."""

import datetime
import os
from fractions import Fraction
from pathlib import Path

import numpy
import torch

import headrace
import transfer_queue as tq

FOLDER = Path(__file__).parent
KEYS = ["first", "zweite-ü"]
TAGS = [
    {"int": -7, "float": 0.5, "text": "é", "bytes": b"\0", "none": None, "flag": True, 3: [1, {"deep": 2}]},
    {"opaque": datetime.date(2020, 1, 2), "large": 1 << 70},
]
GROUPS = ["prompt", 7]


def columns():
    def jagged(values, axis):
        return torch.nested.nested_tensor_from_jagged(values, torch.tensor([0, 1, 3]), jagged_dim=axis + 1)

    return {
        "bytes": [b"\0\xff", b""],
        "text": ["größer", ""],
        "pickle": [(1, {2.5}), Fraction(1, 3)],
        "bundle": [{"tensor": torch.tensor([1, 2])}, [numpy.arange(3, dtype="u1"), torch.nn.Parameter(torch.ones(1))]],
        "dense": torch.tensor([[1.5, -0.0], [float("inf"), 3]], dtype=torch.bfloat16),
        "scalar": torch.tensor([True, False]),
        "jagged": jagged(torch.arange(3), 0),
        "inner_jagged": jagged(torch.arange(6, dtype=torch.int16).view(2, 3), 1),
        "strided": torch.nested.as_nested_tensor([torch.ones(1, 2), torch.zeros(2, 1)]),
        "array": numpy.array([[1, 2], [3, 4]], ">i2"),
        "records": numpy.array([(1, 0.5), (2, 1.5)], [("count", "u1"), ("mean", "<f4")]),
        "objects": numpy.array([None, "text"], object),
        "mixed": [torch.tensor([1.0]), numpy.zeros(1, "i1")],
    }


def fill(client):
    values = client.partition("values")
    values.put(columns(), KEYS, tags=TAGS, groups=GROUPS)
    values.put(keys=["bare"])
    values.put({"unkeyed": ["row"]})

    axes = client.partition("axes")
    axes.put({"x": [torch.ones(2, 1), torch.ones(2, 3)]}, ["cleared", "kept"])
    axes.clear(["cleared"])

    work = client.partition("work")
    work.put({"x": [0, 1, 2]}, ["a", "b", "c"])
    work.set_lifetime(tasks=["done", "last"])
    work.seal()
    work.take("done", ["x"], 2).acknowledge()
    work.take("twice", ["x"], 1, uses=2).acknowledge()
    work.take("given_up", ["x"], 1, max_attempts=1).release()
    work.take("failed_once", ["x"], 1, max_attempts=2).release()
    client.partition("fleeting").set_lifetime(ttl=0.01)
    return work.take("held", ["x"], 2)


def fill_through_sampler():
    client = tq.get_client()
    client.get_meta(["x"], 1, "reserving", mode="insert")
    # The loose row is in no group, since it was put apart from the others.
    for keys in (["loose"], ["p0", "p1", "q0", "q1"], ["r0", "r1"]):
        tq.kv_batch_put(keys, "sampled", tags=[{}] * len(keys))
    client.get_meta([], 2, "sampled", task_name="update", sampling_config={"dp_rank": 0, "batch_index": 5})


class Counting(tq.SequentialSampler):
    def __init__(self, count=0):
        super().__init__()
        self._states["count"] = count


def main():
    os.environ["TQ_PRE_ALLOC_SAMPLE_NUM"] = "3"
    with headrace.serve("64MiB") as server, headrace.connect(server.address) as client:
        os.environ["HEADRACE_ADDRESS"] = server.address
        with fill(client):
            tq.init({"controller": {"sampler": tq.SeqlenBalancedSampler(2, 2)}})
            fill_through_sampler()
            client.save_checkpoint(FOLDER / "everything.headrace")
        tq.close()
    with headrace.serve("64MiB") as server:
        os.environ["HEADRACE_ADDRESS"] = server.address
        tq.init({"controller": {"sampler": Counting(42)}})
        tq.kv_put("key", "train", {"x": "unsaved"}, {"step": 1})
        tq.get_client().save_controller_checkpoint(FOLDER / "books_only.headrace")
        tq.close()


if __name__ == "__main__":
    main()
