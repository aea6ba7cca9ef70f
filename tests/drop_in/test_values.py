"""What a column comes back as."""

import collections
import dataclasses
import datetime
import enum

import numpy
import pytest
import torch
from tensordict import NonTensorData, NonTensorStack, TensorDict

import transfer_queue as tq
from support.batches import batch, objects
from support.equality import assert_identical
from support.rows import numbered
from support.tensors import jagged, jagged_noise, noise

pytestmark = pytest.mark.usefixtures("client")


@dataclasses.dataclass
class Point:
    x: int


class Color(enum.Enum):
    RED = "red"


def round_trip(column):
    data = batch(x=column)
    tq.kv_batch_put(numbered(len(data)), "train", data)
    read = tq.kv_batch_get(numbered(len(data)), "train")
    assert (type(read), read.batch_size, read.device) == (TensorDict, data.batch_size, None)
    return read["x"] if isinstance(read.get("x"), torch.Tensor) else read.get("x")


def put_one_by_one(*rows):
    for key, row in zip(numbered(len(rows)), rows, strict=True):
        tq.kv_put(key, "train", {"x": row})
    return numbered(len(rows))


@pytest.mark.parametrize("dtype", [torch.bool, torch.int64, torch.bfloat16, torch.float8_e4m3fn, torch.complex64])
def test_scalars_come_back_dense_and_vectors_jagged(dtype):
    assert_identical(round_trip(noise(3, dtype=dtype)), noise(3, dtype=dtype))
    assert_identical(round_trip(noise(3, 4, dtype=dtype)), jagged(noise(3, 4, dtype=dtype)))


@pytest.mark.parametrize("shape", [(3, 1), (3, 0), (3, 2, 4), (1, 5)])
def test_dense_rows_come_back_jagged_in_their_first_axis(shape):
    assert_identical(round_trip(noise(*shape)), jagged(noise(*shape)))


@pytest.mark.parametrize(
    "column_of",
    [jagged, torch.nested.as_nested_tensor, lambda rows: objects(*rows)],
    ids=["jagged", "strided", "stack"],
)
def test_rows_are_packed_however_they_were_written(column_of):
    rows = [noise(2), noise(0), noise(5)]
    assert_identical(round_trip(column_of(rows)), jagged(rows))


def test_the_axis_that_varies_is_the_ragged_one():
    rows = [noise(4, 2), noise(4, 3)]
    assert_identical(round_trip(objects(*rows)), jagged(rows, axis=1))


def test_rows_that_vary_in_two_axes_come_back_strided():
    rows = [noise(1, 2), noise(4, 3)]
    assert_identical(round_trip(objects(*rows)), torch.nested.as_nested_tensor(rows))


@pytest.mark.parametrize(
    "rows",
    [[noise(2), noise(2, 2)], [noise(), noise(2)], [noise(2), None], ["a", ""], [{1: noise(2)}, 2**80], [[1], [2]]],
)
def test_rows_that_no_tensor_can_hold_come_back_in_a_stack(rows):
    read = round_trip(objects(*rows))
    assert type(read) is NonTensorStack
    assert_identical(read.tolist(), rows)


@pytest.mark.parametrize(
    "value",
    [
        (1, 2),
        {1, 2},
        Point(1),
        Color.RED,
        datetime.datetime(2020, 1, 2),
        collections.OrderedDict(b=1, a=2),
        bytearray(b"a"),
        [1, 2, 3],
        numpy.arange(3),
        numpy.float32(0.5),
        numpy.zeros(2, [("a", "i4"), ("b", "f8")]),
    ],
    ids=lambda value: type(value).__name__,
)
def test_an_object_keeps_its_type(value):
    assert_identical(tq.kv_batch_get(put_one_by_one(value), "train").get("x").tolist(), [value])


@pytest.mark.parametrize(
    "column", [noise(4, 3).T, noise(3, 4).requires_grad_(), noise(3, 2, dtype=torch.complex64).conj()]
)
def test_a_view_is_stored_by_its_values(column):
    assert_identical(round_trip(column), jagged(column.detach().resolve_conj()))


@pytest.mark.parametrize(
    ("payload", "rows"),
    [(["a", "b"], ["a", "b"]), ("ab", ["ab", "ab"]), (["a"], [["a"], ["a"]]), ({0: 1}, [{0: 1}, {0: 1}])],
)
def test_one_object_for_a_batch_is_split_or_else_repeated(payload, rows):
    data = TensorDict({"x": NonTensorData(payload, batch_size=[2])}, batch_size=[2])
    tq.kv_batch_put(["a", "b"], "train", data)
    assert tq.kv_batch_get(["a", "b"], "train").get("x").tolist() == rows


def test_a_tensordict_can_be_a_column():
    assert_identical(round_trip(batch(inner=noise(2, 3))), batch(inner=noise(2, 3)))


def test_a_sparse_tensor_can_be_a_column():
    assert_identical(round_trip(torch.eye(3).to_sparse()), torch.eye(3).to_sparse())


def test_source_and_result_are_the_callers_own():
    source, array = torch.ones(2, 3), numpy.ones(2)
    tq.kv_batch_put(["a", "b"], "train", batch(x=source, y=objects(array, array)))
    source.zero_()
    for _ in range(2):
        read = tq.kv_batch_get(["a", "b"], "train")
        assert (read["x"].values().sum(), read["y"][0].sum()) == (6, 2)
        read["x"].values().zero_()
        read["y"][0][:] = 0


def test_a_result_works_as_any_tensordict():
    tq.kv_batch_put(["a", "b"], "train", batch(n=[1, 2], x=noise(2, 3), text=objects("a", "b")))
    read = tq.kv_batch_get(["a", "b"], "train")
    read["more"] = torch.zeros(2)
    assert read.select("n", "text")[1]["text"] == "b"
    assert torch.equal(read.clone().to("cpu")["x"].to_padded_tensor(0).view(torch.int32), noise(2, 3).view(torch.int32))
    tq.kv_batch_put(["c", "d"], "train", read)
    assert_identical(tq.kv_batch_get(["c", "d"], "train"), read)


def test_the_ragged_axis_is_the_same_in_every_batch():
    keys = put_one_by_one(noise(4, 2), noise(4, 2), noise(4, 3))
    assert [tq.kv_batch_get(some, "train")["x"]._ragged_idx for some in (keys, keys[:2], keys[2])] == [2, 2, 2]
    tq.kv_clear(keys, "train")
    assert tq.kv_batch_get(put_one_by_one(noise(4, 5)), "train")["x"]._ragged_idx == 2


def test_until_rows_differ_the_ragged_axis_is_as_written():
    assert_identical(round_trip(jagged_noise((4, 0), 1, [3, 3])), jagged_noise((4, 0), 1, [3, 3]))


def test_dtypes_are_cast_alike_if_no_value_changes():
    keys = put_one_by_one(torch.tensor([1, 2]), torch.tensor([3.0]))
    assert_identical(tq.kv_batch_get(keys, "train")["x"], jagged([torch.tensor([1, 2]), torch.tensor([3])]))


@pytest.mark.parametrize("rows", [([1, 2], [0.5, 1.5]), (2**40 + 1, 0.5), ([1], [float("nan")])])
def test_a_cast_that_would_change_a_value_is_refused(rows):
    keys = put_one_by_one(*map(torch.tensor, rows))
    with pytest.raises(ValueError, match=r"'x'.*int64.*float32"):
        tq.kv_batch_get(keys, "train")
    assert tq.kv_batch_get(keys[1], "train")["x"].dtype == torch.float32


def test_a_cleared_field_may_return_with_another_dtype_and_shape(client):
    tq.kv_clear(put_one_by_one(noise(3)), "train")
    meta = client.kv_retrieve_meta(put_one_by_one(torch.ones(2, 2, dtype=torch.int8)), "train")
    assert (meta.get_dtypes("x"), meta.get_shapes("x")) == ([torch.int8], [[2, 2]])
    assert_identical(client.get_data(meta)["x"], jagged([torch.ones(2, 2, dtype=torch.int8)]))


def test_in_a_tag_containers_become_built_in_ones():
    tag = {"tuple": (1, (2,)), "set": {1}, "enum": Color.RED, "point": Point(1), "when": datetime.datetime(2020, 1, 2)}
    expected = {"tuple": [1, [2]], "set": [1], "enum": "red", "point": {"x": 1}, "when": "2020-01-02T00:00:00"}
    kept = {"tensor": noise(2), "array": numpy.arange(2), "scalar": numpy.int8(1), "large": 2**80, 3: None}
    assert_identical(tq.kv_put("a", "train", tag={**tag, **kept}).tags, [{**tag, **kept}])
    assert_identical(tq.kv_list("train")["train"]["a"], {**expected, **kept})


def test_a_handle_has_the_shapes_of_the_rows_that_a_forced_jagged_tensor_means(client):
    column = torch.nested.as_nested_tensor([torch.ones(4, 9)] * 2, layout=torch.jagged)
    column._ragged_idx = 2
    meta = client.put(TensorDict({"x": column}, batch_size=2), partition_id="train")
    assert [tuple(shape) for shape in meta.get_shapes("x")] == [(4, 9), (4, 9)]
