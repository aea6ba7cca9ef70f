import pytest
import torch

from support.equality import assert_identical
from support.tensors import every_dtype, jagged, jagged_noise, noise


def strided(rows):
    return torch.nested.as_nested_tensor(rows, layout=torch.strided)


@pytest.mark.parametrize("axis", [0, 1, 2])
@pytest.mark.parametrize("lengths", [[3, 1, 2], [0, 2, 0], [0, 0], [2, 2], [4]], ids=str)
def test_a_jagged_tensor_keeps_its_ragged_axis(round_trip, axis, lengths):
    column = jagged_noise([2, 3, 4], axis, lengths)
    assert_identical(round_trip(column), column)


@pytest.mark.parametrize("dtype", every_dtype(), ids=str)
def test_jagged_tensors_of_every_dtype(round_trip, dtype):
    for axis in [0, 1]:
        column = jagged_noise([2, 3], axis, [2, 0, 1], dtype)
        assert_identical(round_trip(column), column)


VIEWS = {
    "holes": lambda: torch.nested.nested_tensor_from_jagged(
        noise(9, 2), torch.tensor([1, 4, 6, 9]), lengths=torch.tensor([2, 0, 3])
    ),
    "narrowed from padding": lambda: torch.nested.narrow(
        noise(2, 5), 1, torch.tensor([1, 0]), torch.tensor([3, 2]), layout=torch.jagged
    ),
    "values to spare": lambda: torch.nested.nested_tensor_from_jagged(noise(9), torch.tensor([2, 3, 7])),
    "int32 offsets": lambda: torch.nested.nested_tensor_from_jagged(noise(4), torch.tensor([0, 3, 4]).int()),
    "transposed": lambda: jagged([noise(2, 3), noise(4, 3)]).transpose(1, 2),
    "a slice of each element": lambda: jagged([noise(2, 3), noise(4, 3)]).chunk(3, dim=2)[1],
    "empty elements": lambda: jagged([noise(2, 0), noise(4, 0)]),
    "gradients": lambda: torch.nested.nested_tensor([noise(2), noise(4)], layout=torch.jagged, requires_grad=True),
    "strided": lambda: strided([noise(2, 3), noise(4, 1), noise(0, 2)]),
    "strided, ragged on one axis": lambda: strided([noise(2), noise(4)]),
    "strided, with equal rows": lambda: strided([noise(2), noise(2)]),
    "strided, with one row": lambda: strided([noise(2, 3)]),
    "strided scalars": lambda: strided([noise(), noise(seed=1)]),
    "strided and transposed": lambda: strided([noise(2, 3), noise(4, 1)]).transpose(1, 2),
}


@pytest.mark.parametrize("name", VIEWS)
def test_other_nested_tensors_as_a_column_and_as_values(round_trip, name):
    nested = VIEWS[name]()
    for column in [nested, [nested, {"inner": nested}]]:
        assert_identical(round_trip(column), column)


def test_a_list_of_tensors_comes_back_nested(round_trip):
    for rows, nest in [
        ([noise(2), noise(3)], jagged),
        ([noise(2), noise(2)], jagged),
        ([noise(2, 3)], jagged),
        ([noise(4, 2), noise(4, 3)], lambda rows: jagged(rows, axis=1)),
        ([noise(1, 2), noise(4, 3)], strided),
    ]:
        assert_identical(round_trip(rows), nest(rows))


def test_position_ids_are_ragged_on_the_same_axis_in_every_batch(partition):
    rows = {"a": noise(4, 7), "b": noise(4, 7, seed=1), "c": noise(4, 5), "d": noise(4, 4)}
    for key, row in rows.items():
        partition.put({"position_ids": [row]}, [key])
    for keys in [["a", "b"], ["a"], ["d"], ["c", "a"]]:
        assert_identical(partition.get(keys)["position_ids"], jagged([rows[key] for key in keys], axis=1))

    partition.clear(rows)
    partition.put({"position_ids": [rows["a"]]}, ["e"])
    with partition.take("task", ["position_ids"], 1) as batch:
        assert_identical(batch.data["position_ids"], jagged([rows["a"]], axis=1))


def test_results_work_with_torch(partition):
    ids = [torch.tensor([1, 2, 3]), torch.tensor([4])]
    partition.put({"ids": ids, "mask": [row % 2 for row in ids]}, ["a", "b"])
    columns = partition.get(["a", "b"])
    assert columns["ids"].to_padded_tensor(0).tolist() == [[1, 2, 3], [4, 0, 0]]
    assert [row.tolist() for row in (columns["ids"] * columns["mask"]).unbind()] == [[1, 0, 3], [0]]
    partition.put({"again": columns["ids"]}, ["b", "a"])
    assert_identical(partition.get(["a"])["again"], jagged(ids[1:]))
