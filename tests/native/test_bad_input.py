import asyncio
import pickle
import threading

import pytest

import headrace
from support.rows import assert_nothing_offered, contents, take_keys

KEYS = ["old", "new"]

# By the words that the error must have: columns, keys, and other arguments.
BAD_PUTS = {
    "columns, keys or a list of tags": (None, None, {"tags": {"n": 1}}),
    "1 tags for 2 rows": ({"x": [1, 2]}, KEYS, {"tags": [{}]}),
    "0 tags for 2 rows": ({"x": [1, 2]}, KEYS, {"tags": []}),
    "3 rows where 2|2 keys for 3 rows": ({"x": [1, 2, 3]}, KEYS, {}),
    "2 rows where 0|0 keys for 2 rows": ({"x": [1, 2]}, [], {}),
    '"y".*1 rows': ({"x": [1, 2], "y": [1]}, KEYS, {}),
    '"old" is repeated': ({"x": [1, 2, 3]}, [*KEYS, "old"], {}),
    "'y': row 1.*lock": ({"x": [1, 2], "y": [1, threading.Lock()]}, KEYS, {}),
    "tag of row 1.*lock": ({"x": [1, 2]}, KEYS, {"tags": [{"n": 2}, {"n": threading.Lock()}]}),
    "tag of row 1.*dict, not int": ({"x": [1, 2]}, KEYS, {"tags": [{"n": 2}, 5]}),
    "tags must be.*not int": ({"x": [1, 2]}, KEYS, {"tags": 5}),
    "keys must be in the order.*set": ({"x": [1, 2]}, set(KEYS), {}),
    "groups must be in the order.*set": ({"x": [1, 2]}, KEYS, {"groups": {1, 2}}),
    "columns must be a dict.*not list": ([1, 2], KEYS, {}),
    "field name must be a string, not int": ({7: [1, 2]}, KEYS, {}),
    "field.*(Unicode|surrogate)": ({"\ud800": [1, 2]}, KEYS, {}),
    "'x'.*not str": ({"x": "ab"}, KEYS, {}),
    "'x'.*not NoneType": ({"x": None}, KEYS, {}),
    "keys must be a list of strings, not str": ({"x": [1, 2]}, "ab", {}),
    "key of row 1 must be a string, not int": ({"x": [1, 2]}, ["old", 1], {}),
    "key of row 1 is not valid Unicode": ({"x": [1, 2]}, ["old", "\ud800"], {}),
    "timeout must be 0 or more": ({"x": [1, 2]}, KEYS, {"timeout": -1}),
    "timeout.*NaN": ({"x": [1, 2]}, KEYS, {"timeout": float("nan")}),
    "timeout.*not str": ({"x": [1, 2]}, KEYS, {"timeout": "soon"}),
}

# By the words that the error must have: the method and its arguments.
BAD_CALLS = {
    "keys must be a list of strings, not str": ("get", "old"),
    "a clear needs keys": ("clear", None),
    "key of row 1 must be a string, not bytes": ("clear", ["old", b"old"]),
    "fields must be a list of strings, not str": ("get", ["old"], "x"),
    "field name must be a string, not int": ("get", ["old"], [0]),
    "task name must be a string, not NoneType": ("take", None, ["x"], 1),
    "fields must be a list of strings, not NoneType": ("take", "task", None, 1),
    '"x" is repeated': ("take", "task", ["x", "x"], 1),
    "`rows` must be more than 0": ("take", "task", ["x"], 0),
    "`rows` cannot be -1": ("take", "task", ["x"], -1),
    "`rows` must be an integer, not float": ("take", "task", ["x"], 1.5),
}


@pytest.fixture
def unchanged(partition):
    """A partition with one row, which is checked afterwards."""
    partition.put({"x": ["stored"]}, ["old"], tags=[{"n": 1}])
    before = contents(partition)
    yield partition
    assert contents(partition) == before
    assert take_keys(partition, 1) == ["old"]
    assert_nothing_offered(partition)


def assert_both_twins_refuse(partition, cause, method, *arguments, **options):
    with pytest.raises(headrace.InvalidInputError, match=cause):
        getattr(partition, method)(*arguments, **options)
    with pytest.raises(headrace.InvalidInputError, match=cause):
        asyncio.run(getattr(partition, f"{method}_async")(*arguments, **options))


@pytest.mark.parametrize("cause", BAD_PUTS)
def test_a_bad_put_names_its_cause_and_changes_nothing(unchanged, cause):
    columns, keys, options = BAD_PUTS[cause]
    assert_both_twins_refuse(unchanged, cause, "put", columns, keys, **options)


@pytest.mark.parametrize("cause", BAD_CALLS)
def test_another_bad_call_names_its_cause_and_changes_nothing(unchanged, cause):
    assert_both_twins_refuse(unchanged, cause, *BAD_CALLS[cause])


def test_a_batch_refuses_a_column_of_another_length(unchanged):
    with unchanged.take("other", ["x"], 1) as batch:
        assert_both_twins_refuse(batch, "2 rows", "put", {"x": [1, 2]})


def test_a_partition_name_is_a_string(client):
    with pytest.raises(headrace.InvalidInputError, match="partition name must be a string, not int"):
        client.partition(7)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"memory": "lots"}, '"lots" is not a size'),
        ({"memory": 0}, "more than 0"),
        ({"memory": -1}, "cannot be -1"),
        ({"memory": 1.5}, "not float"),
        ({"memory": "1000T"}, "may use only"),
        ({"listen": "127.0.0.1"}, "host:port"),
        ({"listen": 7733}, "not int"),
        ({"keep_warm": -1}, "0 or more"),
        ({"token": b"secret"}, "not bytes"),
    ],
)
def test_a_bad_server_setting_is_named(options, cause):
    with pytest.raises(headrace.InvalidInputError, match=cause):
        headrace.serve(**options)


@pytest.mark.parametrize(
    ("bad", "cause"), [(None, "HEADRACE_ADDRESS"), ("", "host:port"), ("127.0.0.1:99999", "host:port"), (1, "not int")]
)
def test_a_bad_address_is_named(bad, cause):
    with pytest.raises(headrace.InvalidInputError, match=cause):
        headrace.connect(bad)


def test_an_unknown_transport_is_named(address, monkeypatch):
    monkeypatch.setenv("HEADRACE_TRANSPORT", "pigeon")
    with pytest.raises(headrace.InvalidInputError, match='HEADRACE_TRANSPORT is "pigeon"'):
        headrace.connect(address)


@pytest.mark.parametrize(
    ("error", "built_in"),
    [
        (headrace.InvalidInputError, ValueError),
        (headrace.InvalidInputError, TypeError),
        (headrace.NotFoundError, KeyError),
        (headrace.StoreFullError, MemoryError),
        (headrace.UnavailableError, ConnectionError),
        (headrace.CorruptDataError, OSError),
        (headrace.AuthenticationError, PermissionError),
        (headrace.DeadlineError, TimeoutError),
    ],
)
def test_an_error_is_a_built_in_too_and_survives_pickling(error, built_in):
    copy = pickle.loads(pickle.dumps(error("the cause")))
    assert (type(copy), str(copy)) == (error, "the cause")
    assert isinstance(copy, headrace.Error)
    assert isinstance(copy, built_in)
