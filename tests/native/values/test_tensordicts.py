import gc

import pytest
import torch
from tensordict import NonTensorData, NonTensorStack, TensorDict, lazy_stack

import headrace
from headrace._codec import stack_non_tensors
from support.equality import assert_identical
from support.tensors import jagged, noise


def stack(*rows):
    return NonTensorStack(*map(NonTensorData, rows))


def test_a_tensordict_serves_in_place_of_the_dict(partition):
    columns = {"dense": noise(2, 3), "jagged": jagged([noise(1), noise(4)]), "inner": TensorDict({"y": noise(2)}, [2])}
    others = {"text": stack("a", "b"), "lists": stack([1, 2], [3, 4]), "same": NonTensorData([1], batch_size=[2])}
    partition.put(TensorDict({**columns, **others}, [2]), ["a", "b"])
    expected = {**columns, "text": ["a", "b"], "lists": [[1, 2], [3, 4]], "same": [[1], [1]]}
    assert_identical(partition.get(["a", "b"]), expected)


NESTED = {
    "dense": lambda: TensorDict({"a": noise(2, 3), "scalars": noise(2, dtype=torch.bfloat16)}, [2]),
    "deep": lambda: TensorDict({"a": {"b": {"c": noise(2, 3)}}, "d": noise(2)}, [2]),
    "empty": lambda: TensorDict({}, [2]),
    "empty inside": lambda: TensorDict({"a": {}, "b": noise(2, 0)}, [2]),
    "one row": lambda: TensorDict({"a": jagged([noise(3)]), "b": noise(1, 3), "text": stack("a")}, [1]),
    "two batch dimensions": lambda: TensorDict({"a": noise(2, 3, 4)}, [2, 3]),
    "more batch dimensions inside": lambda: TensorDict({"a": TensorDict({"b": noise(2, 3, 4)}, [2, 3])}, [2]),
    "jagged": lambda: TensorDict({"a": jagged([noise(1), noise(4)]), "even": jagged([noise(2), noise(2)])}, [2]),
    "ragged on the last axis": lambda: TensorDict({"a": jagged([noise(4, 2), noise(4, 2)], axis=1)}, [2]),
    "strided": lambda: TensorDict({"a": torch.nested.as_nested_tensor([noise(1, 2), noise(4, 3)])}, [2]),
    "sparse": lambda: TensorDict({"a": torch.eye(2).to_sparse()}, [2]),
    "compressed": lambda: TensorDict({"a": torch.eye(2).to_sparse_csr()}, [2]),
    "objects": lambda: TensorDict({"text": stack("a", None), "lists": stack([1], [2]), "any": stack({}, (1,))}, [2]),
    "one object for all": lambda: TensorDict({"text": NonTensorData("a", batch_size=[2])}, [2]),
    "a matrix of objects": lambda: TensorDict({"text": NonTensorStack(stack("a", "b"), stack("c", "d"))}, [2, 2]),
    "narrower than a byte": lambda: TensorDict({"a": noise(2, 3, dtype=torch.uint4)}, [2]),
    "locked": lambda: TensorDict({"a": noise(2, 3)}, [2]).lock_(),
    "gradients": lambda: TensorDict({"a": torch.ones(2, 3, requires_grad=True) * 2}, [2]),
}


@pytest.mark.parametrize("name", NESTED)
def test_a_tensordict_as_a_column(round_trip, name):
    column = NESTED[name]()
    assert_identical(round_trip(column), column)


@pytest.mark.parametrize("name", NESTED)
def test_a_tensordict_as_a_row(round_trip, name):
    rows = [NESTED[name]()]
    assert_identical(round_trip(rows), rows)


def test_a_tensordict_column_is_detached_as_a_tensor_column_is(round_trip):
    assert not round_trip(NESTED["gradients"]())["a"].requires_grad


def test_the_names_of_batch_dimensions_are_kept(round_trip):
    column = TensorDict({"a": noise(2, 3)}, [2, 3], names=["sample", "turn"])
    assert round_trip(column).names == ["sample", "turn"]


def test_rows_of_several_puts_are_joined(partition):
    partition.put({"x": TensorDict({"a": noise(2, 3), "text": stack("a", "b")}, [2])}, ["a", "b"])
    partition.put({"x": TensorDict({"a": noise(1, 5), "text": stack("c")}, [1])}, ["c"])
    expected = TensorDict({"a": jagged([noise(1, 5)[0], noise(2, 3)[1]]), "text": stack("c", "b")}, [2])
    assert_identical(partition.get(["c", "b"])["x"], expected)


@pytest.mark.parametrize("other", [{"b": torch.ones(1, 3)}, {"a": torch.ones(1, 3).long()}], ids=["keys", "dtype"])
def test_rows_that_do_not_match_come_back_as_a_list(partition, other):
    first, second = TensorDict({"a": noise(1, 3)}, [1]), TensorDict(other, [1])
    partition.put({"x": first}, ["a"])
    partition.put({"x": second}, ["b"])
    assert_identical(partition.get(["a", "b"])["x"], [first[0], second[0]])


def test_a_lazy_stack_gives_its_rows(round_trip):
    rows = [TensorDict({"a": noise(2)}, []), TensorDict({"a": noise(3)}, [])]
    assert_identical(round_trip(lazy_stack(rows))["a"], jagged([noise(2), noise(3)]))


def test_an_even_lazy_stack_serves_as_the_dict(partition):
    rows = [TensorDict({"a": row, "text": NonTensorData("t")}, []) for row in noise(2, 3)]
    partition.put(lazy_stack(rows), ["a", "b"])
    assert_identical(partition.get(["a", "b"]), {"a": noise(2, 3), "text": ["t", "t"]})


def test_no_entry_of_an_uneven_lazy_stack_is_lost(round_trip):
    rows = [TensorDict({"a": noise(2), "only here": noise(1)}, []), TensorDict({"a": noise(2)}, [])]
    assert_identical(round_trip(lazy_stack(rows)), rows)


def test_an_uneven_lazy_stack_cannot_serve_as_the_dict(partition):
    rows = [TensorDict({"a": noise(2), "only here": noise(1)}, []), TensorDict({"a": noise(2)}, [])]
    with pytest.raises(headrace.InvalidInputError, match="only here"):
        partition.put(lazy_stack(rows), ["a", "b"])
    with pytest.raises(headrace.InvalidInputError, match="'a'"):
        partition.put(lazy_stack([TensorDict({"a": noise(length)}, []) for length in (2, 3)]), ["a", "b"])


def test_a_stack_that_is_built_quickly_is_what_tensordict_builds():
    rows = ["a", b"b", 1, 2.5, True, [torch.ones(1)], {"c": 1}, {}, None, (1, 2)]
    quick, slow = stack_non_tensors(rows), stack(*rows)
    for ours, theirs in zip(quick.tensordicts, slow.tensordicts, strict=True):
        assert (type(ours), vars(ours).keys()) == (type(theirs), vars(theirs).keys())
        assert (vars(ours._tensordict), ours._non_tensordict) == (vars(theirs._tensordict), theirs._non_tensordict)
        assert ours.data is theirs.data
    quick.tensordicts[0].data = "changed"
    quick.tensordicts[0].lock_()
    for untouched in (quick.tensordicts[1], stack_non_tensors([b"b"]).tensordicts[0]):
        assert (untouched.data, untouched.is_locked) == (b"b", False)


@pytest.mark.parametrize("is_enabled", [False, True])
def test_a_large_stack_leaves_the_garbage_collector_as_it_was(is_enabled):
    (gc.enable if is_enabled else gc.disable)()
    try:
        assert stack_non_tensors(range(1000)).tolist() == list(range(1000))
        assert gc.isenabled() == is_enabled
    finally:
        gc.enable()
