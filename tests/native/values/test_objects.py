import collections
import dataclasses
import datetime
import decimal
import enum
import pathlib

import numpy
import pytest
import torch

from headrace._codec import pickling
from support.equality import assert_identical
from support.tensors import jagged, noise


@dataclasses.dataclass
class Sample:
    prompt: str
    extra: object


class Verdict(enum.IntEnum):
    GOOD = 1


class Label(str):
    pass


class Marked(torch.Tensor):
    pass


Pair = collections.namedtuple("Pair", "left right")

ROWS = {
    "text": ["", "plain", "naïve \U0001f600", "a\0b", "x" * 300_000],
    "lone surrogates": ["\ud800", "fine", "a\udfffb", "\ud83d\ude00"],
    "bytes": [b"", b"\0\xff", bytearray(b"ab")],
    "numbers": [0, True, 1.0, -0.0, float("nan"), 2**200, 1j, decimal.Decimal("1.10"), None],
    "containers": [(1, (2,)), [1, [2]], {1, 2}, frozenset("a"), {(1, 2): {}}, (), [], range(3)],
    "lists of one length": [[1, 2], [3, 4]],
    "classes": [Sample("p", (1,)), Verdict.GOOD, Label("a"), Pair(1, 2), collections.OrderedDict(a=1), Sample],
    "the standard library": [datetime.datetime(2024, 2, 29, tzinfo=datetime.timezone.utc), pathlib.PurePath("a/b")],
    "torch's own": [torch.Size([1, 2]), torch.bfloat16, torch.nn.Parameter(noise(2)), noise(2).as_subclass(Marked)],
}


@pytest.mark.parametrize("name", ROWS)
def test_values_keep_their_types(round_trip, name):
    assert_identical(round_trip(ROWS[name]), ROWS[name])


def test_a_tuple_serves_as_a_list(round_trip):
    assert round_trip(("a", 1)) == ["a", 1]


@pytest.mark.filterwarnings("ignore:.*(quantize|TypedStorage)")
def test_a_quantized_tensor_as_a_row(round_trip):
    rows = [torch.quantize_per_tensor(torch.tensor([0.5, 1.0]), 0.25, 3, torch.qint8)]
    assert_identical(round_trip(rows), rows)


def test_closures_and_local_classes_travel_by_value(round_trip):
    class Local:
        def scale(self, number):
            return number * factor

    factor = 3
    function, instance = round_trip([lambda number: number + factor, Local()])
    assert (function(1), instance.scale(2)) == (4, 6)


def test_shared_and_circular_references_stay_so(round_trip):
    tensor = noise(2)
    value = [tensor, tensor]
    value.append(value)
    [result] = round_trip([value])
    assert result[0] is result[1]
    assert result[2] is result


@pytest.mark.parametrize("kind", [torch.Tensor, Marked, torch.nn.Parameter])
def test_a_tensor_inside_an_object_keeps_its_state(round_trip, kind):
    tensor = noise(2).as_subclass(kind).requires_grad_()
    tensor.note = "mine"
    tensor.owner = sample = Sample("p", tensor)
    [result] = round_trip([sample])
    assert_identical(result.extra, tensor)
    assert (result.extra.requires_grad, result.extra.is_leaf, result.extra.note) == (True, True, "mine")
    assert result.extra.owner is result


def test_a_tensor_may_refer_to_itself(round_trip):
    tensor = noise(2)
    tensor.base = tensor
    [[result]] = round_trip([[tensor]])
    assert result.base is result


def test_a_module_comes_back_working(round_trip):
    module = torch.nn.Linear(3, 2)
    # Sums of these are exact in any order, which may depend on where the weights lie.
    module.load_state_dict({"weight": torch.arange(6.0).view(2, 3), "bias": torch.tensor([0.5, -1])})
    [result] = round_trip([module])
    assert_identical(result(torch.ones(3)), module(torch.ones(3)))
    assert result.weight.requires_grad


LARGE = {
    "tensor": lambda: noise(50_000),
    "view": lambda: noise(50_000, 2)[:, 1],
    "parameter": lambda: torch.nn.Parameter(noise(50_000)),
    "subclass": lambda: noise(50_000).as_subclass(Marked),
    "jagged": lambda: jagged([noise(20_000), noise(30_000)]),
    "strided": lambda: torch.nested.as_nested_tensor([noise(20_000), noise(30_000)]),
    "sparse": lambda: torch.ones(50_000).to_sparse(),
    "array": lambda: numpy.ones((50_000, 2))[:, 1],
}


@pytest.mark.parametrize("name", LARGE)
def test_elements_are_kept_out_of_the_pickle(name):
    kept_out = []
    pickled = pickling.dumps(Sample("p", {"deep": [LARGE[name]()]}), kept_out.append)
    assert len(pickled) < 2000
    assert sum(buffer.raw().nbytes for buffer in kept_out) >= 200_000


def test_a_view_inside_an_object_does_not_drag_its_base_along():
    base = noise(1000, 1000)
    assert len(pickling.dumps([base[0], base[1].as_subclass(Marked), torch.nn.Parameter(base[2])])) < 20_000
