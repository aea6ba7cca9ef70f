"""Jagged tensors whose `_ragged_idx`, offsets and values disagree."""

import pickle

import pytest
import torch
from tensordict import TensorDict, lazy_stack

import headrace
from support.equality import assert_identical
from support.tensors import forced, jagged, noise


def rows_of(*lengths):
    return [noise(4, length, seed=seed) for seed, length in enumerate(lengths)]


def reset(rows):
    """As tensordict leaves it, after a consolidated batch has been pickled."""
    nested = jagged(rows, axis=1)
    return with_parts(nested.values(), nested.offsets().tolist())


def with_parts(values, offsets, lengths=None, jagged_dim=1):
    lengths = None if lengths is None else torch.tensor(lengths)
    return torch.nested.nested_tensor_from_jagged(values, torch.tensor(offsets), lengths, jagged_dim=jagged_dim)


def force(nested, index=2):
    nested._ragged_idx = index
    return nested


def with_holes(rows):
    return with_parts(torch.cat([rows[0], noise(4, 2), rows[1]], dim=1), [0, 5, 11], [3, 6])


KNOWABLE = {
    "forced, long rows": (forced, (9, 9)),
    "forced, short rows": (forced, (5, 5)),
    "forced, one row": (forced, (9,)),
    "forced, one square row": (forced, (4,)),
    "forced and copied": (lambda rows: forced(rows).clone(), (5, 5)),
    "reset": (reset, (3, 6)),
    "reset, equal rows": (reset, (3, 3)),
    "reset and forced": (lambda rows: force(reset(rows)), (3, 6)),
    "reset and forced, short rows": (lambda rows: force(reset(rows)), (1, 2)),
    "reset and forced, holes": (lambda rows: force(with_holes(rows)), (3, 6)),
}

# Each wraps the tensor in a column, and finds it in the result.
ROUTES = {
    "column": (lambda nested: nested, lambda column: column),
    "TensorDict": (lambda nested: TensorDict({"a": {"b": nested}}, [nested.size(0)]), lambda column: column["a", "b"]),
    "lazy stack": (lambda nested: lazy_stack([TensorDict({"a": nested}, [])]), lambda column: column[0]["a"]),
    "list": (lambda nested: [nested], lambda column: column[0]),
    "object": (lambda nested: [{"a": (nested,)}], lambda column: column[0]["a"][0]),
    "pickled TensorDict": (lambda nested: [TensorDict({"a": nested}, [])], lambda column: column[0]["a"]),
}


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("name", KNOWABLE)
def test_the_rows_that_were_meant_come_back(round_trip, name, route):
    (build, lengths), (wrap, unwrap) = KNOWABLE[name], ROUTES[route]
    rows = rows_of(*lengths)
    assert_identical(unwrap(round_trip(wrap(build(rows)))), jagged(rows, axis=1))


def test_in_a_tag_too(partition):
    partition.put({}, ["a"], tags=[{"positions": forced(rows_of(9, 9))}])
    assert_identical(partition.list()["a"]["positions"], jagged(rows_of(9, 9), axis=1))


def test_the_callers_tensor_is_left_as_it_was(round_trip):
    source = TensorDict({"a": (nested := forced(rows_of(9, 9)))}, [])
    round_trip(lazy_stack([source]))
    assert (source["a"] is nested, nested._ragged_idx, nested._values.shape) == (True, 2, (8, 9))


def test_a_label_that_fits_no_axis_of_the_rows_is_ignored(round_trip):
    for rows in ([noise(2), noise(3)], [noise(2, 9), noise(3, 9)]):
        assert_identical(round_trip(force(jagged(rows))), jagged(rows))
    strided = torch.nested.as_nested_tensor(rows_of(9, 9), layout=torch.strided)
    assert_identical(round_trip(force(strided)), strided)


def test_a_consolidated_tensordict_keeps_its_ragged_axis(round_trip):
    positions = jagged(rows_of(1, 3), axis=1)
    assert_identical(round_trip([TensorDict({"a": positions}, [2]).consolidate()])[0]["a"], positions)


def test_a_batch_that_went_the_way_of_verls_comes_back_right(round_trip):
    positions = jagged(rows_of(3, 6), axis=1)
    sent = pickle.loads(pickle.dumps(TensorDict({"a": positions}, [2]).consolidate()))
    assert_identical(round_trip(force(sent["a"])), positions)


UNKNOWABLE = {
    "forced, square values": (lambda: forced(rows_of(8, 8)), "axis 1 or 0"),
    "forced and copied": (lambda: forced(rows_of(9, 9)).clone(), "axis 1 or 0"),
    "reset, short rows": (lambda: reset(rows_of(1, 2)), "axis 0 or 1"),
    "forced, holes": (lambda: force(with_parts(noise(9, 9), [0, 4, 9], [2, 3])), "axis 1 or 0"),
    "offsets past the values": (lambda: with_parts(noise(5), [0, 3, 7]), "reach to 7"),
    "lengths past the values": (lambda: with_parts(noise(5), [0, 3, 5], [2, 4]), "reach to 7"),
    "negative offsets": (lambda: with_parts(noise(2, 5), [-4, -2, -1], jagged_dim=2), "negative"),
    "negative start": (lambda: with_parts(noise(5), [-2, 3, 5], [2, 1]), "negative"),
    "negative length": (lambda: with_parts(noise(5), [0, 3, 5], [2, -1]), "negative"),
    "descending offsets": (lambda: with_parts(noise(5), [0, 6, 5]), "do not ascend"),
}


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("name", UNKNOWABLE)
def test_rows_that_cannot_be_known_are_refused(partition, name, route):
    (build, cause), (wrap, _) = UNKNOWABLE[name], ROUTES[route]
    with pytest.raises(headrace.InvalidInputError, match=f"field 'x': .*{cause}"):
        partition.put({"x": wrap(build())})
    assert partition.list() == {}
