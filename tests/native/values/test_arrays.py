import numpy
import pytest
import torch

from support.equality import assert_identical

RECORD = [("id", "<i2"), ("score", ">f8", (2,)), ("inner", [("name", "U3")])]


def objects(*rows):
    return numpy.fromiter(rows, object)


ARRAYS = {
    **{code: numpy.arange(6).reshape(3, 2).astype(code) for code in "?bBhHiIlLqQefdgFDG"},
    "big-endian": numpy.arange(6, dtype=">i4").reshape(2, 3),
    "big-endian scalars": numpy.arange(3, dtype=">f8"),
    "structured": numpy.array([(1, (0.5, 1.5), ("abc",)), (2, (2.5, -0.0), ("é",))], RECORD),
    "aligned structure": numpy.ones((2, 2), numpy.dtype("i1,f8", align=True)),
    "some fields of a structure": numpy.ones(3, RECORD)[["inner", "id"]],
    "structure with objects": numpy.array([(1, [1]), (2, None)], [("id", ">i4"), ("any", "O")]),
    "structure of nothing": numpy.zeros(2, []),
    "datetime": numpy.array(["2024-02-29T12:00", "NaT"], "M8[m]"),
    "timedelta": numpy.array([[1], [-2]], "m8[25ms]"),
    "text": numpy.array(["", "naïve", "\U0001f600"]),
    "bytes": numpy.array([b"a\0b", b""]),
    "raw": numpy.array([b"a\0\0", b"\0\0b"], "V3"),
    "text of any length": numpy.array(["", "long " * 20], numpy.dtypes.StringDType()),
    "objects": objects("a", None, [1, 2], {"x": torch.arange(2)}),
    "objects of one length": objects([1, 2], [3, 4]),
    "objects that are arrays": objects(numpy.arange(2), numpy.arange(3), numpy.arange(1)),
    "objects that are tensors": objects(torch.arange(2), torch.arange(2), torch.tensor(1)),
    "an object that is an array of no dimensions": objects(numpy.array(5)),
    "a matrix of objects": numpy.array([[1, "a"], [None, 2.5]], object),
    "empty rows": numpy.zeros((2, 0)),
    "column-major": numpy.asfortranarray(numpy.arange(6).reshape(2, 3)),
    "reversed": numpy.arange(6).reshape(3, 2)[::-1],
    "broadcast": numpy.broadcast_to(numpy.arange(2), (3, 2)),
    "read-only and unaligned": numpy.frombuffer(bytes(range(17)), "f8", offset=1),
}


@pytest.mark.parametrize("name", ARRAYS)
def test_an_array_as_a_column(round_trip, name):
    column = ARRAYS[name]
    result = round_trip(column)
    assert_identical(result, column)
    assert result.flags.writeable
    assert_identical(round_trip(column, rows=[-1]), column[-1:])


@pytest.mark.parametrize("name", ARRAYS)
def test_an_array_as_a_row_and_inside_one(round_trip, name):
    array = ARRAYS[name]
    for rows in [[array, array], [array[:1], {"inner": array}]]:
        assert_identical(round_trip(rows), rows)


def test_scalars_and_subclasses_in_a_list_keep_their_types(round_trip):
    records = numpy.ones(2, RECORD)
    rows = [numpy.float32(1.5), numpy.array(2), numpy.str_("a"), records[0], records.view(numpy.recarray)]
    assert_identical(round_trip(rows), rows)
    [masked] = round_trip([numpy.ma.array([1, 2], mask=[True, False])])
    assert masked.tolist() == [None, 2]


def test_a_mapped_file_comes_back_as_an_array(round_trip, tmp_path):
    mapped = numpy.memmap(tmp_path / "rows", "i4", "w+", shape=(2, 3))
    mapped[:] = 7
    assert_identical(round_trip(mapped), numpy.full((2, 3), 7, "i4"))


@pytest.mark.parametrize("other", [numpy.ones((1, 3)), numpy.ones((1, 2), "i1"), numpy.ones((1, 2), object)], ids=str)
def test_rows_that_no_array_can_hold_come_back_as_a_list(partition, other):
    partition.put({"x": numpy.ones((1, 2))}, ["a"])
    partition.put({"x": other}, ["b"])
    assert_identical(partition.get(["a", "b"])["x"], [numpy.ones(2), other[0]])
