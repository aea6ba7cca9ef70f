import copy
import pickle
from collections import OrderedDict

import pytest

from transfer_queue import KVBatchMeta


def meta_of(keys, partition="train", fields=("x",), **extra_info):
    return KVBatchMeta(list(keys), [{"key": key} for key in keys], partition, list(fields), extra_info)


def test_tags_follow_their_keys():
    meta = meta_of("abc", step=1)
    assert meta.select_keys(["c", "a"]) == meta_of("ca", step=1)
    meta.reorder([2, 0, 1])
    assert pickle.loads(pickle.dumps(meta)) == meta_of("cab", step=1)


@pytest.mark.parametrize(("count", "parts"), [(2, ["abc", "de"]), (6, ["a", "b", "c", "d", "e", ""])])
def test_chunks_are_even_and_join_again(count, parts):
    chunks = meta_of("abcde", step=1).chunk(count)
    assert chunks == [meta_of(part, step=1) for part in parts]
    assert KVBatchMeta.concat(chunks) == meta_of("abcde", step=1)


def test_an_empty_extra_info_is_joined_into_none():
    assert KVBatchMeta.concat([meta_of("a"), meta_of("b")]).extra_info is None


def test_tags_and_extra_info_are_copied():
    tags, extra_info = [{"deep": []}], {"deep": []}
    meta = KVBatchMeta(["a"], tags, extra_info=extra_info)
    tags[0]["deep"].append(1)
    extra_info["deep"].append(1)
    assert meta.tags[0] == meta.extra_info == {"deep": []}


SHARED = {"n": 1}


@pytest.mark.parametrize(
    "tags",
    [
        [{"n": 1, 2: None}, {}],
        [SHARED, SHARED],
        [SHARED, {"inner": SHARED}],
        [SHARED, OrderedDict(n=2)],
        [SHARED, None],
        (SHARED, {"n": 2}),
    ],
)
def test_tags_are_copied_as_by_deepcopy(tags):
    given = copy.deepcopy(tags)
    ours, expected = KVBatchMeta(["a", "b"], given).tags, copy.deepcopy(tags)
    ours[0]["n"] = expected[0]["n"] = "changed"
    assert (repr(ours), given) == (repr(expected), tags)


def test_the_size_is_fixed_while_the_length_follows_the_keys():
    meta = meta_of("ab")
    meta.keys = ["a"]
    assert (meta.size, len(meta)) == (2, 1)


@pytest.mark.parametrize(
    ("call", "error", "fragment"),
    [
        (lambda: KVBatchMeta(["a"], []), ValueError, "keys and tags must have same length"),
        (lambda: meta_of("aa"), ValueError, "Got duplicated keys"),
        (lambda: meta_of("a", fields="xx"), ValueError, "Got duplicated fields"),
        (lambda: meta_of("a").select_keys(["a", "a"]), ValueError, "Contain duplicate keys"),
        (lambda: meta_of("a").select_keys(["b"]), RuntimeError, "not found in current batch"),
        (lambda: meta_of("ab").reorder([0]), ValueError, "does not match"),
        (lambda: meta_of("ab").reorder([0, 0]), ValueError, "Contain duplicate indexes"),
        (lambda: KVBatchMeta.concat([meta_of("a"), meta_of("b", fields="y")]), ValueError, "Field names do not match"),
        (lambda: KVBatchMeta.concat([meta_of("a"), meta_of("b", "eval")]), ValueError, "Partition do not match"),
        (lambda: KVBatchMeta.concat([meta_of("a", n=1), meta_of("b", n=2)]), ValueError, "conflicting values"),
    ],
)
def test_a_refusal_names_its_cause(call, error, fragment):
    with pytest.raises(error, match=fragment):
        call()
