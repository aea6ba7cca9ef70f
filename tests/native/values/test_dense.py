import pytest
import torch

from support.equality import assert_identical
from support.tensors import every_dtype, jagged, noise


@pytest.mark.filterwarnings("ignore:.*support is experimental")
@pytest.mark.parametrize("dtype", every_dtype(), ids=str)
def test_every_dtype(round_trip, dtype):
    column = noise(3, 2, 5, dtype=dtype)
    for view in [column, column.transpose(0, 2), column[:, 0, 0], column[:, :0]]:
        assert_identical(round_trip(view), view)
    inside = [{"tensor": column}, {"tensor": column[:, 1]}]
    assert_identical(round_trip(inside), inside)


VIEWS = {
    "scalar rows": lambda: noise(5),
    "one row": lambda: noise(1, 5),
    "one element": lambda: noise(4, 4)[1:2, 2],
    "empty rows": lambda: noise(3, 0, 2),
    "a column of a matrix": lambda: noise(4, 3)[:, 1],
    "a slice from the middle": lambda: noise(9, 3)[4:6],
    "expanded": lambda: noise(1, 3).expand(4, 3),
    "overlapping": lambda: noise(9).unfold(0, 4, 2),
    "channels last": lambda: noise(2, 3, 4, 5).contiguous(memory_format=torch.channels_last),
    "conjugate": lambda: torch.tensor([[1 + 2j], [3 - 4j]]).conj(),
    "negated": lambda: torch.tensor([1 + 2j]).conj().imag,
    "a leaf with gradients": lambda: noise(2, 3).requires_grad_(),
    "part of a graph": lambda: torch.ones(2, 3, requires_grad=True) * 2,
    "made for inference": torch.inference_mode()(lambda: torch.ones(2, 3)),
}


@pytest.mark.parametrize("name", VIEWS)
def test_views_and_odd_shapes(round_trip, name):
    column = VIEWS[name]()
    result = round_trip(column)
    assert_identical(result, column)
    assert (result.is_contiguous(), result.requires_grad) == (True, False)
    assert_identical(round_trip([(column,)]), [(column,)])


@pytest.mark.parametrize("as_column", [lambda it: it, lambda it: [it]], ids=["dense", "list"])
@pytest.mark.parametrize("arrange", [lambda it: it, torch.t], ids=["examined by the extension", "by the codec"])
def test_a_storage_has_to_reach_the_last_element_and_no_further(round_trip, as_column, arrange):
    base = noise(20).clone()
    view = arrange(base[3:15].view(3, 4))
    expected, reach = round_trip(as_column(view.clone())), 15 * base.itemsize
    base.untyped_storage().resize_(reach)
    assert_identical(round_trip(as_column(view)), expected)
    base.untyped_storage().resize_(reach - 1)
    with pytest.raises(ValueError, match="storage has been freed"):
        round_trip(as_column(view))


def test_a_parameter_as_a_column_gives_its_data(round_trip):
    assert_identical(round_trip(torch.nn.Parameter(noise(2, 3))), noise(2, 3))


def test_a_column_of_no_rows_stores_nothing(partition):
    partition.put({"x": noise(0, 3)}, [])
    assert partition.list() == {}


def test_scalars_in_a_list_come_back_as_a_vector(round_trip):
    assert_identical(round_trip(list(noise(3))), noise(3))


def test_dense_rows_of_different_lengths_come_back_jagged(partition):
    partition.put({"x": noise(2, 3)}, ["a", "b"])
    partition.put({"x": noise(1, 5)}, ["c"])
    assert_identical(partition.get(["c", "a"])["x"], jagged([noise(1, 5)[0], noise(2, 3)[0]]))
    assert_identical(partition.get(["a", "b"])["x"], noise(2, 3))


def test_rows_of_different_dtypes_keep_their_values(partition):
    partition.put({"x": torch.tensor([[1, 2]])}, ["a"])
    partition.put({"x": torch.tensor([[0.5, 1.5]])}, ["b"])
    assert_identical(partition.get(["a", "b"])["x"], [torch.tensor([1, 2]), torch.tensor([0.5, 1.5])])
    assert_identical(partition.get(["b"])["x"], torch.tensor([[0.5, 1.5]]))


def test_rows_that_no_tensor_can_hold_come_back_as_an_aligned_list(round_trip):
    rows = [noise(3, dtype=torch.uint8), "odd", noise(2, 2, dtype=torch.complex128), noise(), noise(0), None]
    result = round_trip(rows)
    assert_identical(result, rows)
    assert result[2].data_ptr() % 16 == 0
    assert_identical(round_trip([noise(2), noise(2, 2)]), [noise(2), noise(2, 2)])


def test_the_default_device_has_no_say(round_trip):
    columns = [noise(2, 3), noise(2, 0), jagged([noise(2, 1), noise(2, 3)], axis=1)]
    with torch.device("meta"):
        results = [round_trip(column) for column in columns]
    assert_identical(results, columns)


SPARSE = {
    "coo": lambda dense: dense.to_sparse(),
    "coo vector": lambda dense: dense[0].to_sparse(),
    "coo with dense rows": lambda dense: dense.to_sparse(1),
    "coo of three dimensions": lambda dense: torch.stack([dense, dense]).to_sparse(),
    "coo with repeats": lambda _: torch.sparse_coo_tensor([[0, 0], [1, 1]], [1, 2], (2, 2), check_invariants=True),
    "csr": lambda dense: dense.to_sparse_csr(),
    "csc": lambda dense: dense.to_sparse_csc(),
    "batched csr": lambda dense: torch.stack([dense, dense * 2]).to_sparse_csr(),
}


@pytest.mark.parametrize("name", SPARSE)
def test_sparse_tensors(round_trip, name):
    column = SPARSE[name](torch.tensor([[0.0, 1.5, 0.0], [0.0, 0.0, 0.0], [2.0, 0.0, -3.0]]))
    assert_identical(round_trip(column), column)
    assert_identical(round_trip(column, rows=[1, 0]).to_dense(), column.to_dense()[[1, 0]])
    assert_identical(round_trip([column, None]), [column, None])


def test_compressed_rows_that_no_tensor_can_hold_come_back_as_a_list(partition):
    matrices = [torch.eye(2), torch.ones(2, 2)]
    for key, matrix in zip("ab", matrices, strict=True):
        partition.put({"x": matrix[None].to_sparse_csr()}, [key])
    assert_identical([row.to_dense() for row in partition.get(["a", "b"])["x"]], matrices)
