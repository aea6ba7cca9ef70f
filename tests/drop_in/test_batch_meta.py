import copy
import pickle
import subprocess
import sys
import typing

import numpy
import pytest
import torch
from tensordict import NonTensorStack, TensorDict

from transfer_queue.metadata import BatchMeta, extract_field_schema


def issued(*indexes):
    """Every column can be told from the row's index."""
    shapes = [[index + 1] for index in indexes]
    meta = BatchMeta._issue(
        list(indexes),
        [f"p{index % 2}" for index in indexes],
        {"ids": {"dtype": torch.int64, "shape": None, "is_nested": True, "per_sample_shapes": shapes}},
        numpy.array([index % 2 for index in indexes], numpy.int8),
        [{"seen": [index]} for index in indexes],
        [b"%d" % index for index in indexes],
    )
    meta._custom_backend_meta = [{"_place": index} for index in indexes]
    return meta


def columns(meta):
    return [list(column) if isinstance(column, numpy.ndarray) else column for column in meta.__getstate__()]


def reordered(meta, positions):
    meta.reorder(positions)
    return meta


DERIVATIONS = {
    "pickle": (lambda meta: pickle.loads(pickle.dumps(meta)), [0, 1, 2, 3, 4]),
    "deepcopy": (copy.deepcopy, [0, 1, 2, 3, 4]),
    "copy": (BatchMeta.copy, [0, 1, 2, 3, 4]),
    "index": (lambda meta: meta[-2], [3]),
    "numpy index": (lambda meta: meta[numpy.int64(1)], [1]),
    "slice": (lambda meta: meta[::-2], [4, 2, 0]),
    "empty slice": (lambda meta: meta[2:2], []),
    "select_samples": (lambda meta: meta.select_samples(numpy.array([3, 3, 0])), [3, 3, 0]),
    "select_fields": (lambda meta: meta.select_fields(["ids", "unknown"]), [0, 1, 2, 3, 4]),
    "chunk": (lambda meta: meta.chunk(3)[1], [2, 3]),
    "chunk_by_partition": (lambda meta: meta.chunk_by_partition()[1], [1, 3]),
    "reorder": (lambda meta: reordered(meta.copy(), [4, 0, 3, 1, 2]), [4, 0, 3, 1, 2]),
    "concat": (lambda meta: BatchMeta.concat([meta[3:], BatchMeta.empty(), None, meta[:1]]), [3, 4, 0]),
    "union": (lambda meta: meta.union(meta), [0, 1, 2, 3, 4]),
    "union with nothing": (lambda meta: BatchMeta.empty().union(meta), [0, 1, 2, 3, 4]),
}


@pytest.mark.parametrize(("derive", "rows"), DERIVATIONS.values(), ids=DERIVATIONS)
def test_every_column_follows_its_row_into_an_independent_handle(derive, rows):
    source = issued(*range(5))
    derived = derive(source)
    assert columns(derived) == columns(issued(*rows))

    for tag, shape in zip(derived.custom_meta, derived.get_shapes("ids"), strict=True):
        tag["seen"].append("changed")
        shape.append(9)
    derived.production_status[:] = 7
    derived.set_extra_info("changed", True)
    derived._origins.clear()
    assert columns(source) == columns(issued(*range(5)))


def test_a_union_takes_the_origin_of_the_other_unless_it_has_none():
    ours, theirs = issued(0, 1), BatchMeta([0, 1], ["p0", "p1"])
    assert theirs._origins == [None, None]
    theirs._origins[1] = b"newer"
    assert ours.union(theirs)._origins == [b"0", b"newer"]


def test_the_pickle_state_of_the_original_loads():
    meta = BatchMeta.__new__(BatchMeta)
    meta.__setstate__(([7], ["p"], {}, numpy.ones(1, numpy.int8), {}, [{}], [{}], 1, [], True))
    assert (meta.global_indexes, meta._origins, meta.is_ready) == ([7], [None], True)


@pytest.mark.parametrize(
    "wrong",
    [
        {"partition_ids": ["p"]},
        {"production_status": []},
        {"custom_meta": [{}]},
        {"_custom_backend_meta": [{}] * 3},
        {"field_schema": {"ids": {"per_sample_shapes": [(1,)]}}},
    ],
)
def test_a_column_of_the_wrong_length_is_named(wrong):
    with pytest.raises(ValueError, match=f"Length mismatch: ({next(iter(wrong))}|per_sample_shapes of field 'ids')"):
        BatchMeta(**{"global_indexes": [0, 1], "partition_ids": ["p", "p"], **wrong})


@pytest.mark.parametrize(
    ("call", "error", "fragment"),
    [
        (lambda meta: meta[2], IndexError, "out of range"),
        (lambda meta: meta["ids"], TypeError, "not by str"),
        (lambda meta: meta.select_samples([-1]), ValueError, "out of range"),
        (lambda meta: meta.reorder([1, 1]), ValueError, "duplicates"),
        (lambda meta: meta.reorder([1]), ValueError, "Length mismatch"),
        (lambda meta: meta.chunk(0), ValueError, "must be positive"),
        (lambda meta: meta.get_shapes("reward"), KeyError, "reward"),
        (lambda meta: meta.update_custom_meta([{"a": 1}]), ValueError, "Length mismatch"),
        (lambda meta: meta.update_custom_meta([{"a": 1}, None]), TypeError, "NoneType"),
        (lambda meta: meta.add_fields(TensorDict({"a": torch.ones(3)}, 3)), ValueError, "3 rows"),
        (lambda meta: meta.add_fields(TensorDict({"a": torch.ones(2)})), ValueError, "no batch dimension"),
        (lambda meta: BatchMeta.concat([meta, meta.select_fields([])]), ValueError, "Field names do not match"),
        (lambda meta: BatchMeta.concat([meta, BatchMeta([5], ["p"], {"ids": {}})]), ValueError, "dtype mismatch"),
    ],
)
def test_a_refused_call_names_the_cause_and_changes_nothing(call, error, fragment):
    meta = issued(0, 1)
    with pytest.raises(error, match=fragment):
        call(meta)
    assert columns(meta) == columns(issued(0, 1))


def test_rows_do_not_share_their_default_tags():
    meta = BatchMeta([0, 1], ["p", "p"])
    meta.update_custom_meta([{"a": 1}, {}])
    assert meta.custom_meta == [{"a": 1}, {}]


def test_the_schema_describes_dense_and_object_columns():
    data = TensorDict({"score": torch.ones(2), "mask": torch.ones(2, 3).bool(), "text": NonTensorStack("a", "b")}, 2)
    assert extract_field_schema(data) == {
        "score": {"dtype": torch.float32, "shape": (1,), "is_nested": False, "is_non_tensor": False},
        "mask": {"dtype": torch.bool, "shape": (3,), "is_nested": False, "is_non_tensor": False},
        "text": {"dtype": None, "shape": None, "is_nested": False, "is_non_tensor": True},
    }
    assert extract_field_schema(data.select("mask")[:0]) == {}


def nested(layout, *shapes):
    return torch.nested.as_nested_tensor([torch.ones(shape) for shape in shapes], layout=layout)


@pytest.mark.parametrize(
    "make",
    [
        lambda: nested(torch.jagged, (0, 2), (3, 2)),
        lambda: nested(torch.jagged, (4, 2), (4, 3)),
        lambda: nested(torch.strided, (1, 2), (4, 3)),
        lambda: nested(torch.strided, (), ()),
        lambda: torch.nested.narrow(torch.ones(2, 5), 1, torch.tensor([0, 1]), torch.tensor([2, 3]), torch.jagged),
    ],
)
def test_the_schema_has_the_shape_of_each_nested_row(make):
    column = make()
    field = extract_field_schema(TensorDict({"x": column}, 2))["x"]
    assert field["per_sample_shapes"] == [row.shape for row in column.unbind()]
    assert (field["is_nested"], field["shape"]) == (True, column.unbind()[0].shape)


def test_dense_rows_joined_to_nested_ones_get_their_own_shapes():
    dense = BatchMeta([9], ["p"]).add_fields(TensorDict({"ids": torch.ones(1, 7).long()}, 1))
    joined = BatchMeta.concat([dense, issued(1)])
    assert joined.get_shapes("ids") == [(7,), [2]]
    assert (joined.field_schema["ids"]["is_nested"], joined.field_schema["ids"]["shape"]) == (True, None)


def concat_extra_info(*values):
    return BatchMeta.concat([BatchMeta([0], ["p"], extra_info={"key": value}) for value in values]).extra_info["key"]


@pytest.mark.parametrize(
    "make", [lambda: {"loss": [numpy.ones(2)]}, lambda: nested(torch.jagged, (1,), (2,)), lambda: torch.ones(0)]
)
def test_extra_info_is_compared_by_content(make):
    first = make()
    assert concat_extra_info(first, make()) is first


@pytest.mark.parametrize(
    "values",
    [(1, 1.0), (torch.ones(1), torch.ones(2)), (numpy.ones(2), numpy.arange(2)), ({"a": [1]}, {"a": [1, 2]})],
)
def test_unequal_extra_info_is_refused(values):
    with pytest.raises(ValueError, match="conflicting values for 'key'"):
        concat_extra_info(*values)


def test_a_sample_is_a_read_only_view_of_its_row():
    samples = issued(4, 7).samples
    last = samples[-1]
    assert [sample.global_index for sample in samples] == [4, 7]
    assert (last.partition_id, last.production_status, last.custom_meta) == ("p1", 1, {"seen": [7]})
    assert last.fields == {"ids": {"dtype": torch.int64, "shape": [8], "is_nested": True}}
    with pytest.raises(TypeError):
        last.fields["ids"]["shape"] = [1]


def test_the_annotations_of_a_handle_resolve():
    assert typing.get_type_hints(BatchMeta)["global_indexes"] == list[int]


def test_handles_and_helpers_import_nothing_heavy():
    program = """
import sys
from transfer_queue.metadata import BatchMeta
from transfer_queue.utils import common, enum_utils, logging_utils, perf_utils, serial_utils, utils
assert "numpy" not in sys.modules
BatchMeta.concat(BatchMeta([0, 1], ["p", "p"], extra_info={"step": 1}).chunk(2))
print(sorted({"torch", "tensordict", "ray"} & sys.modules.keys()))
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "[]\n"
