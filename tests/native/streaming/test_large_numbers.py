"""Filters and orders compare numbers exactly, however large."""

import enum
import operator

import numpy
import pytest

from support.rows import drain, flatten, numbered, put_tagged

BASES = [2**53, 2**63, 2**64, 2**200, -(2**63), -(2**200)]
NUMBERS = [base + offset for base in BASES for offset in (-1, 0, 5, 900)] + [float(base) for base in BASES] + [10**400]
COMPARISONS = {"==": operator.eq, "!=": operator.ne, "<": operator.lt, ">=": operator.ge}


def test_a_clear_removes_only_the_row_with_that_hash(train):
    put_tagged(train, [{"h": 2**63 + 5}, {"h": 2**63 + 900}])
    train.clear(where={"h": 2**63 + 5})
    assert train.list() == {"k1": {"h": 2**63 + 900}}


@pytest.mark.parametrize("name", COMPARISONS)
def test_filters_agree_with_python(partition, name):
    put_tagged(partition, [{"h": number} for number in NUMBERS])
    for bound in NUMBERS:
        passed = [tag["h"] for tag in partition.list({"h": {name: bound}}).values()]
        assert passed == [number for number in NUMBERS if COMPARISONS[name](number, bound)]


def test_orders_agree_with_python(partition):
    put_tagged(partition, [{"h": number} for number in NUMBERS])
    by_key = dict(zip(numbered(len(NUMBERS)), NUMBERS, strict=True))
    assert flatten(drain(partition, 4, order_by="h")) == sorted(by_key, key=by_key.get)


def test_other_integer_types_compare_as_their_values(partition):
    large = enum.IntEnum("Large", {"HASH": 2**63 + 5})
    put_tagged(partition, [{"h": numpy.uint64(2**63 + 5)}, {"h": large.HASH}, {"h": numpy.uint64(2**63 + 900)}])
    assert list(partition.list({"h": {"in": [2**63 + 5]}})) == ["k0", "k1"]
