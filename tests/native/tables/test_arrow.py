"""Rows as an Arrow table, and other libraries' tables as rows."""

import collections
import dataclasses
import datetime
import decimal
import enum
import json
import uuid
import zoneinfo

import datasets
import duckdb
import numpy
import pandas
import polars
import pyarrow
import pyarrow.parquet
import pytest
import torch
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from tensordict import TensorDict

import headrace
from support.equality import assert_identical
from support.prompts import prompt_set

TIED = torch.arange(12.0).view(3, 4)
MOMENT = datetime.datetime(2020, 2, 3, 4, 5, 6, 7)
ZONED = MOMENT.replace(tzinfo=zoneinfo.ZoneInfo("Europe/Paris"))


def column(partition, values):
    partition.put({"x": values})
    table = partition.to_arrow()
    partition.remove()
    table.validate(full=True)
    return table["x"]


def test_labels_and_missing_cells(partition):
    assert partition.to_arrow(["x"]).schema.names == ["_key", "_group", "_tag", "x"]
    partition.put({"x": torch.tensor([1, 2], dtype=torch.int8)}, ["a", "b"], groups=[5, 6], tags=[{"n": 1}, {"s": "t"}])
    partition.put({"ids": [torch.ones(2, dtype=torch.int32)]})
    table = partition.to_arrow()
    assert table.to_pylist() == [
        {"_key": "a", "_group": 5, "_tag": {"n": 1, "s": None}, "x": 1, "ids": None},
        {"_key": "b", "_group": 6, "_tag": {"n": None, "s": "t"}, "x": 2, "ids": None},
        {"_key": None, "_group": None, "_tag": {"n": None, "s": None}, "x": None, "ids": [1, 1]},
    ]
    assert (table["x"].type, table["ids"].type) == (pyarrow.int8(), pyarrow.list_(pyarrow.int32()))
    assert partition.to_arrow(["ids"], {"n": 1}).to_pylist() == [
        {"_key": "a", "_group": 5, "_tag": {"n": 1}, "ids": None}
    ]


def test_each_library_takes_the_table(partition):
    ids = [torch.arange(n) for n in range(3)]
    partition.put({"ids": ids, "half": torch.tensor([0.5, 1, 2]).half(), "chat": [[{"role": "user"}]] * 3})
    rows = partition.to_arrow()
    expected = {"ids": [it.tolist() for it in ids], "half": [0.5, 1, 2], "chat": [[{"role": "user"}]] * 3}
    assert datasets.Dataset(rows).select_columns([*expected]).to_dict() == expected
    assert polars.from_arrow(rows).select(*expected).to_dict(as_series=False) == expected
    assert duckdb.sql("select ids, half, chat from rows").fetchall() == [*zip(*expected.values(), strict=True)]
    assert [it.tolist() for it in rows.to_pandas()["ids"]] == expected["ids"]


NARROW = ["float16", "bfloat16", "float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2", "float8_e5m2fnuz", "float8_e8m0fnu"]


@pytest.mark.parametrize("dtype", [getattr(torch, name) for name in NARROW], ids=NARROW)
def test_every_value_of_a_narrow_float_is_widened_as_torch_does_it(partition, dtype):
    every = torch.arange(256**dtype.itemsize).to(torch.uint8 if dtype.itemsize == 1 else torch.int16).view(dtype)
    expected = [*map(repr, every.float().tolist())]
    widened = column(partition, [every])
    assert (widened.type.value_type, [*map(repr, widened[0].as_py())]) == (pyarrow.float32(), expected)
    assert [*map(repr, column(partition, [every, torch.ones(1).double()])[0].as_py())] == expected


class Colour(enum.Enum):
    RED = 1


@dataclasses.dataclass
class Custom:
    x: int


def cyclic():
    value = []
    value.append(value)
    return value


def doubling(depth):
    return ["text"] if depth == 0 else [doubling(depth - 1)] * 2


CASES = {
    "ragged": ([torch.ones(2, 1), torch.ones(0, 3), torch.ones(1, 0)], [[[1], [1]], [], [[]]]),
    "flags": (torch.tensor([[True, False]]), [[True, False]]),
    "complex": (torch.tensor([1 + 2j]), [[1, 2]]),
    "unsigned": (numpy.array([2**64 - 1], "u8"), [2**64 - 1]),
    "big-endian": (numpy.array([[1, 258]], ">i4"), [[1, 258]]),
    "array of text": (numpy.array([["é", "abc"]]), [["é", "abc"]]),
    "array of bytes": (numpy.array([b"a", b"bc"]), [b"a", b"bc"]),
    "array of times": (numpy.array([MOMENT, "NaT"], "M8[ns]"), [MOMENT, None]),
    "finer times": (numpy.array([1001], "M8[ns]"), ["1970-01-01T00:00:00.000001001"]),
    "array of objects": (numpy.array([{"a": 1}, None], object), [{"a": 1}, None]),
    "dtypes": ([torch.ones(1, dtype=torch.int8), torch.tensor([2**60]), [3]], [[1], [2**60], [3]]),
    "numbers": ([0, 0.5, numpy.float32(0.25), None], [0, 0.5, 0.25, None]),
    "tensors of numbers": ([torch.tensor(-1), numpy.int64(2), torch.tensor(0.5), True, None], [-1, 2, 0.5, 1, None]),
    "one is empty": ([torch.tensor([[1, 2]]), torch.tensor([]), torch.ones(1, 0)], [[[1, 2]], [], [[]]]),
    "all are empty": ([torch.tensor([]), torch.ones(1, 0)], [[], [[]]]),
    "hashes": ([1, 2**63 + 1, None], [1, 2**63 + 1, None]),
    "a tensor beyond floats": ([torch.tensor([2**60 + 1]), torch.tensor([0.5])], [[str(2**60 + 1)], ["0.5"]]),
    "empty text": ([numpy.str_(""), "a"], ["", "a"]),
    "pandas' times": (
        [[pandas.Timestamp(ZONED), None], [pandas.Timestamp(1001, tz="UTC"), pandas.Timedelta(seconds=2)]],
        [['"2020-02-03T03:05:06.000007+00:00"', None], ['"1970-01-01T00:00:00.000001001+00:00"', "2.0"]],
    ),
    "no common number": ([2**60 + 1, 0.5, 2**70], [str(2**60 + 1), "0.5", str(2**70)]),
    "no common type": (["a", 1, True, None, b"\xff"], ['"a"', "1", "true", None, '"/w=="']),
    "one member differs": ([{"c": "a", "n": 1}, {"c": ["b"], "n": 2}], [{"c": '"a"', "n": 1}, {"c": '["b"]', "n": 2}]),
    "other keys": ([{1: "a"}], ['{"1": "a"}']),
    "containers": ([(1,), {2}, collections.deque([3]), torch.Size([4])], [[1], [2], [3], [4]]),
    "mappings": (
        [collections.OrderedDict(a=1), collections.Counter("aa"), collections.defaultdict(list, a=3)],
        [{"a": 1}, {"a": 2}, {"a": 3}],
    ),
    "tensors inside": ([{"t": torch.ones(1).bfloat16(), "a": numpy.array([{"k": 1}])}], [{"t": [1], "a": [{"k": 1}]}]),
    "tied": ([{"a": TIED, "b": TIED.T, "c": TIED[1:, 2]}], [{"a": TIED.tolist(), "b": TIED.T.tolist(), "c": [6, 10]}]),
    "tensordict": (TensorDict({"a": torch.ones(1, 2), "s": "t"}, [1]), [{"a": [1, 1], "s": "t"}]),
    "times": (
        [{"z": ZONED, "d": MOMENT.date(), "s": MOMENT - MOMENT.min}],
        [{"z": ZONED, "d": MOMENT.date(), "s": MOMENT - MOMENT.min}],
    ),
    "as text": ([decimal.Decimal("1.10"), uuid.UUID(int=0), "\ud800"], ["1.10", str(uuid.UUID(int=0)), "\\ud800"]),
}


@pytest.mark.parametrize(("values", "expected"), CASES.values(), ids=CASES)
def test_values_are_kept_exactly(partition, values, expected):
    assert column(partition, values).to_pylist() == expected


@pytest.mark.parametrize(
    ("value", "name"),
    [
        (Custom(1), "Custom, "),
        (Colour.RED, "Colour, "),
        (10**5000, "<int, "),
        (cyclic(), "<list, "),
        (doubling(60), "<list, "),
        (numpy.zeros(2, "i4,f8"), "<structured[2], 24 B>"),
        (torch.zeros(2**40, 0), "<float32[1099511627776, 0], 0 B>"),
    ],
    ids=range(7),
)
def test_what_cannot_be_shown_is_named(partition, value, name):
    [text] = column(partition, [value]).to_pylist()
    assert name in text


def test_the_rest_of_a_container_stays_readable_beside_a_custom_object(partition):
    [row] = column(partition, [{"a": 1, "b": Custom(1)}]).to_pylist()
    assert (row["a"], row["b"].endswith("Custom>")) == (1, True)


JSON_VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text(max_size=3),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from("abc"), inner, min_size=1),
    max_leaves=6,
)


def stands_for(found, value):
    if isinstance(found, str):
        return found == value or json.loads(found) == value
    if isinstance(value, dict):
        return found.keys() >= value.keys() and all(stands_for(found[name], value.get(name)) for name in found)
    if isinstance(value, list):
        return all(stands_for(*pair) for pair in zip(found, value, strict=True))
    return found == value


def test_any_mix_of_plain_values_has_a_column_that_holds_them(partition):
    @settings(max_examples=300, derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck))
    @given(st.lists(JSON_VALUES, min_size=1, max_size=4))
    def check(values):
        assert stands_for(column(partition, values).to_pylist(), values)

    check()


def test_a_field_with_the_name_of_a_label_is_refused(partition):
    partition.put({"_key": [1], "x": [2]})
    with pytest.raises(headrace.InvalidInputError, match="'_key' is not for a field"):
        partition.to_arrow()
    assert partition.to_arrow(["x"])["x"].to_pylist() == [2]


READERS = {
    "arrow": pyarrow.parquet.read_table,
    "pandas": pandas.read_parquet,
    "pandas on arrow": lambda path: pandas.read_parquet(path, dtype_backend="pyarrow"),
    "polars": polars.read_parquet,
    "datasets": lambda path: datasets.Dataset.from_parquet(str(path), cache_dir=path.parent / "cache"),
}


@pytest.mark.parametrize("read", READERS.values(), ids=READERS)
def test_a_prompt_set_is_put_with_one_call_and_comes_back_equal(partition, tmp_path, read):
    pyarrow.parquet.write_table(prompts := prompt_set(50), path := tmp_path / "train.parquet", row_group_size=20)
    partition.put(read(path))
    assert partition.to_arrow(prompts.column_names).select(prompts.column_names).equals(prompts)
    assert [*partition.take("rollout", ["prompt"], 2).data["prompt"][1]] == prompts["prompt"][1].as_py()


def test_rows_are_by_position_whatever_the_index_or_the_selection(partition):
    partition.put(pandas.DataFrame({"x": [1, 2, 3]}, index=["c", "a", "b"]).iloc[::-1], [*"abc"])
    partition.put(datasets.Dataset.from_dict({"y": [0, 1, 2, 3]}).select([3, 0, 2]).with_format("torch"), [*"abc"])
    assert_identical(partition.get([*"abc"]), {"x": numpy.array([3, 2, 1]), "y": numpy.array([3, 0, 2])})


def test_lists_of_numbers_become_arrays_and_nulls_none(partition):
    ids = pyarrow.chunked_array([pyarrow.array([[9], [1, 2]], pyarrow.list_(pyarrow.int32()))[1:], [[]]])
    partition.put(pyarrow.table({"ids": ids, "n": [2**60 + 1, None], "gaps": [[1, None], [2]]}), ["a", "b"])
    partition.put(pandas.DataFrame({"m": pandas.array([None, 2**60 + 1]), "t": [ZONED, None]}), ["a", "b"])
    found = partition.get(["a", "b"])
    assert_identical(found.pop("ids"), [numpy.array([1, 2], "i4"), numpy.array([], "i4")])
    assert found == {"n": [2**60 + 1, None], "gaps": [[1, None], [2]], "m": [None, 2**60 + 1], "t": [ZONED, None]}


def test_a_table_of_rows_is_put_back_with_its_labels(client, partition):
    partition.put({"x": [1, 2]}, ["a", "b"], tags=[{"n": 1}, {"s": [1]}], groups=["g", "h"])
    table = partition.to_arrow()
    (copy := client.partition("copy")).put(table)
    assert (copy.to_arrow().equals(table), copy.list()) == (True, partition.list())
    copy.put(table, ["c", "d"])
    assert [*copy.list()] == [*"abcd"]


def test_values_that_had_no_common_type_are_put_back_as_they_were(client, partition, tmp_path):
    values = [[{"content": "a"}], [{"content": ["b"]}]]
    partition.put({"x": values}, ["a", "b"], tags=[{"id": "a"}, {"id": 1}], groups=["g", 1])
    pyarrow.parquet.write_table(partition.to_arrow(), tmp_path / "rows.parquet")
    (copy := client.partition("copy")).put(pyarrow.parquet.read_table(tmp_path / "rows.parquet"))
    assert [*copy.scan()] == [*partition.scan()]


def test_a_datasets_own_types_and_its_transform_hold(partition):
    chats = [[{"role": "user"}, {"role": "tool", "calls": [1]}]]
    features = datasets.Features({"chat": datasets.List(datasets.Json())})
    partition.put(datasets.Dataset.from_dict({"chat": chats}, features), ["k"])
    partition.put(datasets.Dataset.from_dict({"x": [1]}).with_transform(lambda rows: {"y": [9]}), ["k"])
    partition.put(
        pyarrow.table({"t": pyarrow.FixedShapeTensorArray.from_numpy_ndarray(numpy.array([numpy.eye(2)]))}), ["k"]
    )
    assert_identical(partition.get(["k"]), {"chat": chats, "t": [numpy.eye(2)], "y": [9]})


def test_what_pandas_counts_as_missing_is_none(partition):
    partition.put(pandas.concat([pandas.DataFrame({"x": [["a"]]}), pandas.DataFrame({"_key": [numpy.nan]})]))
    assert [(page.keys, page.data) for page in partition.scan()] == [([None, None], {"x": [["a"], None]})]


@pytest.mark.parametrize(
    ("table", "cause"),
    [
        (pyarrow.table([[1], [2]], names=["x", "x"]), "several columns named 'x'"),
        (pandas.DataFrame([[1]]), "a field name must be a string"),
        (pyarrow.table({"_key": ["a", None], "x": [1, 2]}), "only some rows have a _key"),
        (pyarrow.chunked_array([[1]]), "must be a dict"),
    ],
    ids=range(4),
)
def test_a_table_that_cannot_be_rows_is_refused(partition, table, cause):
    with pytest.raises(headrace.InvalidInputError, match=cause):
        partition.put(table)
    assert partition.count() == 0
