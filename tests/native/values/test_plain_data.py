"""Plain data is read with nothing that could run code of the data's choice."""

import collections
import datetime
import decimal
import fractions
import os
import uuid

import numpy
import pytest
import torch
from tensordict import TensorDict

import headrace
from support.equality import assert_identical
from support.tensors import jagged

TIED = torch.arange(1000.0)
PLAIN = {
    "scalars": [None, True, 2**70, 1.5, 1j, "text", "\ud800", b"bytes", bytearray(b"x"), range(3), slice(1, 2)],
    "numbers": [decimal.Decimal("1.5"), fractions.Fraction(1, 3), numpy.float32(1), numpy.bool_(1), numpy.str_("a")],
    "times": [
        datetime.datetime(2020, 1, 1, tzinfo=datetime.timezone.utc),
        datetime.timedelta(1),
        numpy.datetime64(1, "s"),
    ],
    "containers": [(1, [2]), {1}, frozenset("a"), collections.OrderedDict(a=1), collections.deque([1])],
    "counts": [collections.Counter("aab"), collections.defaultdict(list, a=[1])],
    "chat": [{"role": "user", "content": [{"type": "text", "text": "hello"}]}],
    "tensors": [torch.ones(2, dtype=torch.bfloat16), torch.nn.Parameter(torch.ones(1)), torch.eye(2).to_sparse()],
    "about tensors": [torch.float16, torch.Size([1]), torch.device("cpu"), numpy.dtype("f4")],
    "ragged": [jagged([torch.ones(1), torch.ones(2)])],
    "nested": [TensorDict({"a": torch.ones(2), "b": TensorDict({"c": torch.ones(2)}, [2])}, [2])],
    "long": [uuid.UUID(int=1), {"bytes": bytes(range(256)) * 1000, "text": "é" * 200_000, "many": [*range(50_000)]}],
    "tied": [TIED, TIED[1:]],
    "state": [torch.nn.Linear(2, 2).state_dict()],
    "arrays": [numpy.ones(2), numpy.zeros(2, "i4,f8"), numpy.array(["a", {"b": 1}], object)],
}


class Calling:
    def __reduce__(self):
        return os.write, (1, b"code has run\n")


@pytest.fixture(autouse=True)
def only_plain_data(monkeypatch):
    monkeypatch.setenv("HEADRACE_UNPICKLE", "plain")


@pytest.mark.parametrize("values", PLAIN.values(), ids=PLAIN)
def test_common_values_need_no_code_in_a_cell_or_a_tag(partition, values):
    partition.put({"nested": [values], "alone": [values[-1]]}, ["k"], tags={"value": tuple(values)})
    assert_identical(partition.get(["k"], ["nested"])["nested"], [values])
    assert_identical(partition.list()["k"]["value"], tuple(values))
    assert len(partition.get(["k"], ["alone"])["alone"]) == 1


@pytest.mark.parametrize("wrap", [lambda it: it, lambda it: [TIED, TIED, TIED[1:], it], lambda it: numpy.array([it])])
def test_anything_else_is_refused_before_it_runs_and_only_then(partition, capfd, monkeypatch, wrap):
    partition.put({"x": [wrap(Calling())]}, ["k"], tags={"value": wrap(Calling())})
    for read in [lambda: partition.get(["k"]), partition.list]:
        with pytest.raises(headrace.Error, match=r"needs 'posix.write', and HEADRACE_UNPICKLE allows only plain data"):
            read()
    assert not capfd.readouterr().out
    monkeypatch.delenv("HEADRACE_UNPICKLE")
    partition.get(["k"])
    assert capfd.readouterr().out == "code has run\n"
