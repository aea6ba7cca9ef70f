import threading

import numpy
import pytest
import torch
from tensordict import NonTensorData, TensorDict

import headrace
from support.rows import take_keys
from support.tensors import jagged


def freed(tensor, left=0):
    """As sharded training leaves a parameter."""
    (tensor._values if tensor.is_nested else tensor).untyped_storage().resize_(left)
    return tensor


def freed_inside(build):
    whole = build(base := torch.ones(2, 1000))
    freed(base)
    return whole


class Wrapper(torch.Tensor):
    """As a DTensor is."""

    @classmethod
    def __torch_dispatch__(cls, *call):
        raise NotImplementedError


class Marked(torch.Tensor):
    pass


# Each has two rows, and the words that its error must have after the field's name.
REFUSED = {
    "scalar tensor": (lambda: torch.tensor(1), "no dimensions"),
    "scalar array": (lambda: numpy.array(1), "no dimensions"),
    "scalar object array": (lambda: numpy.array(None), "no dimensions"),
    "scalar TensorDict": (lambda: TensorDict({"a": torch.ones(2)}, []), "no dimensions"),
    "scalar object": (lambda: NonTensorData("a"), "no dimensions"),
    "masked array": (lambda: numpy.ma.array([1, 2]), "not MaskedArray"),
    "dict": (lambda: {"a": 1, "b": 2}, "not dict"),
    "generator": (lambda: iter([1, 2]), "not list_iterator"),
    "meta tensor": (lambda: torch.ones(2, device="meta"), "meta"),
    "quantized": (lambda: torch.quantize_per_tensor(torch.ones(2), 1, 0, torch.qint8), "quantized"),
    "block sparse": (lambda: torch.eye(2).to_sparse_bsr((1, 1)), "list of rows"),
    "lock": (lambda: [1, {"deep": threading.Lock()}], "row 1.*lock"),
    "lock in an array": (lambda: numpy.array([1, threading.Lock()]), "row 1.*lock"),
    "freed": (lambda: freed(torch.ones(2, 1000)), "freed"),
    "partly freed": (lambda: freed(torch.ones(3, 1000)[1:], 11_999), "freed"),
    "partly freed row": (lambda: [freed(torch.ones(8, dtype=torch.int8), 7)] * 2, "row 0.*freed"),
    "freed view": (lambda: freed(torch.ones(1000, 2).T), "freed"),
    "freed jagged": (lambda: freed(jagged([torch.ones(1000), torch.ones(9)])), "freed"),
    "freed jagged view": (lambda: freed(jagged([torch.ones(2, 1000), torch.ones(2, 9)], axis=1)), "freed"),
    "freed row": (lambda: [torch.ones(2), freed(torch.ones(1000))], "row 1.*freed"),
    "freed parameter": (lambda: [1, {"weight": freed(torch.nn.Parameter(torch.ones(1000)))}], "row 1.*freed"),
    "freed subclass": (lambda: [1, freed(torch.ones(1000).as_subclass(Marked))], "row 1.*freed"),
    "freed in a TensorDict": (lambda: freed_inside(lambda base: TensorDict({"a": base}, [2])), "freed"),
}


@pytest.mark.filterwarnings("ignore:.*quantize")
@pytest.mark.parametrize("name", REFUSED)
def test_a_refused_column_is_named_and_nothing_is_stored(partition, name):
    build, cause = REFUSED[name]
    with pytest.raises(headrace.InvalidInputError, match=f"field 'bad': .*{cause}"):
        partition.put({"good": [1, 2], "bad": build()}, ["a", "b"])
    assert partition.list() == {}


class Unwritable:
    def __init__(self, error):
        self.error = error

    def __reduce__(self):
        raise self.error


def test_the_original_error_is_the_cause(partition):
    error = ZeroDivisionError("mine")
    with pytest.raises(headrace.InvalidInputError, match=r"'x': row 0.*mine") as refusal:
        partition.put({"x": [Unwritable(error)]})
    assert refusal.value.__cause__ is error


def test_an_interrupt_is_not_taken_for_bad_input(partition):
    with pytest.raises(KeyboardInterrupt):
        partition.put({"x": [Unwritable(KeyboardInterrupt())]})


class Unreadable:
    def __reduce__(self):
        return int, ("not a number",)


@pytest.mark.parametrize("value", [Unreadable(), [torch.ones(1), Unreadable()]], ids=["alone", "beside a tensor"])
def test_a_value_that_cannot_be_rebuilt_is_named_and_harms_no_other(partition, value):
    partition.put({"x": ["fine", value]}, ["a", "b"])
    for read in [lambda: partition.get(["a", "b"]), lambda: partition.take("task", ["x"], 2)]:
        with pytest.raises(headrace.Error, match=r'field "x", row 1.*not a number'):
            read()
    assert (partition.get(["a"]), take_keys(partition, 2)) == ({"x": ["fine"]}, ["a", "b"])


@pytest.mark.parametrize("rows", [slice(None), slice(1, None)])
def test_a_tensor_that_only_wraps_others_is_refused(partition, rows):
    wrapper = torch.Tensor._make_wrapper_subclass(Wrapper, (3, 4), strides=(4, 1), storage_offset=4 * (rows.start or 0))
    for column in (wrapper, torch._efficientzerotensor(4, 4)[rows]):
        with pytest.raises(headrace.InvalidInputError, match=r"'x'.*no memory of its own"):
            partition.put({"x": column})
