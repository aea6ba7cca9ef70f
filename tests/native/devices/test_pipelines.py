"""Shared, grown and sliced values, to and from a device."""

import pytest
import torch

from headrace._codec import dump_cell
from support.equality import assert_identical
from support.meters import metering
from support.rows import numbered
from support.tensors import jagged, noise

KEYS, IMAGE = numbered(4), noise(30, 100)


@pytest.mark.parametrize("repeat", [lambda it: [it] * 4, lambda it: it.expand(4, 30, 100)], ids=["list", "expand"])
def test_a_repeated_tensor_comes_from_the_device_and_goes_to_it_as_rows_of_their_own(gpu, train, transport, repeat):
    train.put({"x": repeat(gpu.tensor(IMAGE))}, KEYS)
    train.link(["linked"], ["x"], to="k0")
    column = train.get([*KEYS, "linked"], device="cuda", jagged=True)["x"]
    assert_identical(gpu.read(column), jagged([IMAGE] * 5))


def test_shared_bytes_and_slices_cross_once_on_their_way_to_the_device(gpu, address, train, transport):
    train.put({"x": [IMAGE] * 4}, KEYS)
    with metering(address) as meter:
        assert_identical(gpu.read(train.get(KEYS, device="cuda")["x"]), jagged([IMAGE] * 4))
        assert meter.moved("read") == IMAGE.nbytes
        train.get(KEYS[:1], device="cuda", slices={"x": slice(0, 3)})
        assert meter.moved("read") == IMAGE.nbytes + IMAGE[:3].nbytes


def test_slices_of_grown_values_land_on_the_device(gpu, train, transport):
    for start in range(0, 30, 10):
        train.append({"x": [gpu.tensor(IMAGE[start : start + 10])] * 4, "text": ["ab"] * 4}, KEYS)
    cuts = [slice(5, 25), slice(0, 0), slice(-3, None), slice(None)]
    slices, expected = {"x": cuts, "text": slice(1, 4)}, jagged([IMAGE[cut] for cut in cuts])
    got = train.get(KEYS, device="cuda", unfinished=True, slices=slices)
    train.append({"x": [IMAGE[:0]] * 4, "text": [""] * 4}, KEYS, finish=True)
    taken = train.take("task", ["x", "text"], 4, device="cuda", slices=slices)
    for data in (got, taken.data):
        assert_identical((gpu.read(data["x"]), data["text"]), (expected, ["bab"] * 4))


def test_a_prefetching_stream_lands_jagged_slices_and_leaves_them_open(gpu, train):
    train.put({"x": IMAGE.view(3, 10, 100)})
    train.seal()
    batches = [
        *train.stream("task", ["x"], 1, device="cuda", jagged=True, slices={"x": slice(2, 5)}, acknowledge=False)
    ]
    assert_identical([gpu.read(it.data["x"]) for it in batches], [jagged([row[2:5]]) for row in IMAGE.view(3, 10, 100)])
    batches[1].release()
    assert_identical(train.take("task", ["x"], 1).data["x"], IMAGE[None, 10:20])


def test_an_empty_batch_has_tensors(gpu, train):
    train.put({"dense": noise(1, 3), "listed": [noise(2)], "text": ["a"]})
    train.seal()
    batches = [train.take("task", ["dense", "listed", "text"], 1, rank=rank, ranks=2, device="cuda") for rank in (0, 1)]
    data = min(batches, key=len).data
    assert_identical(gpu.read(data["dense"]), torch.empty(0, 3))
    assert (data["listed"].layout, data["listed"].size(0), data["text"]) == (torch.jagged, 0, [])
    assert gpu.holds(data["listed"])


def test_tensors_that_are_tied_on_the_device_come_back_tied(gpu, train):
    def cut(base):
        return [base[:10], base[:10].t(), base[5:12], base[20:, 3], base[20:, 3:5]]

    views = cut(gpu.tensor(IMAGE))
    train.put({"x": [views]}, ["a"])
    [result] = train.get(["a"])["x"]
    assert_identical(result, cut(IMAGE))
    assert (result[0].data_ptr(), result[3].data_ptr()) == (result[1].data_ptr(), result[4].data_ptr())
    assert sum(map(len, dump_cell(views)[1])) < 6000
