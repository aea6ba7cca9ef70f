import random

import numpy as np
import pytest

import headrace
from support.rows import assert_nothing_offered, drain, numbered, put_tagged, take_keys
from support.waiting import PATIENCE


def test_rows_that_become_ready_out_of_order_never_mix_two_prompts(train):
    train.put(keys=numbered(8), groups=["p"] * 4 + ["q"] * 4)
    train.put({"reward": [2, 3, 4, 5]}, ["k2", "k3", "k4", "k5"])
    assert_nothing_offered(train, ["reward"], rows=4, group_size=4)
    train.put({"reward": [7, 6]}, ["k7", "k6"])
    with train.take("task", ["reward"], 4, group_size=4) as batch:
        assert (batch.groups, batch.data) == (["q"] * 4, {"reward": [4, 5, 6, 7]})
    assert_nothing_offered(train, ["reward"], rows=4, group_size=4)


def test_groups_from_several_processes_come_whole_and_side_by_side(processes, address, partition):
    def roll_out(sample):
        train = headrace.connect(address).partition("train")
        for prompt in random.Random(sample).sample(range(40), 40):
            train.put({"of": [(prompt, sample)]}, groups=[prompt])

    for sample in range(3):
        processes.call(lambda sample=sample: roll_out(sample))
    prompts = []
    for _ in range(20):
        with partition.take("task", ["of"], 6, group_size=3, timeout=PATIENCE) as batch:
            for start in (0, 3):
                prompts.append(batch.groups[start])
                assert sorted(batch.data["of"][start : start + 3]) == [(prompts[-1], sample) for sample in range(3)]
    assert sorted(prompts) == list(range(40))


def test_a_label_may_yield_several_groups_and_the_remainder_is_not_delivered(train):
    train.put(keys=numbered(5), groups=["p"] * 5)
    assert drain(train, 2, group_size=2) == [["k0", "k1"], ["k2", "k3"]]


def test_a_number_and_its_digits_are_different_labels(train):
    train.put(keys=numbered(4), groups=[1, "1", "1", 1])
    assert drain(train, 2, group_size=2) == [["k1", "k2"], ["k0", "k3"]]


def test_labels_may_be_an_array(train):
    train.put(keys=numbered(2), groups=np.array([5, 5]))
    assert train.take("task", [], 2, group_size=2).groups == [5, 5]


def test_a_row_waits_for_its_label(train):
    train.put(keys=["a", "b"])
    assert_nothing_offered(train, rows=2, group_size=2)
    train.put(keys=["a", "b"], groups=["p", "p"])
    assert take_keys(train, 2, group_size=2) == ["a", "b"]


def test_a_group_that_loses_a_row_waits_for_another(train):
    train.put(keys=["a", "b"], groups=["p", "p"])
    train.take("task", [], 2, group_size=2).release()
    train.clear(["a"])
    assert_nothing_offered(train, rows=2, group_size=2)
    train.put(keys=["c"], groups=["p"])
    assert take_keys(train, 2, group_size=2) == ["b", "c"]


def test_a_group_with_a_stale_row_is_held_back(train):
    put_tagged(train, [{"version": version} for version in (6, 7, 7, 8)], groups=["p", "p", "q", "q"])
    assert drain(train, 4, group_size=2, where={"version": {">=": 7}}) == [["k2", "k3"]]


def test_incomplete_groups_are_listed_and_dropped(train):
    train.put(keys=numbered(6), groups=["short", "whole", "whole", 9, 9, "also short"])
    train.put({"reward": [0.0] * 4}, ["k0", "k1", "k2", "k3"])
    assert train.incomplete_groups(2) == {"short": 1, "also short": 1}
    incomplete = train.incomplete_groups(2, ["reward"])
    assert list(incomplete.items()) == [("short", 1), (9, 1), ("also short", 0)]
    train.clear(groups=incomplete)
    assert (list(train.list()), train.incomplete_groups(2, ["reward"])) == (["k1", "k2"], {})


@pytest.mark.parametrize("groups", [[], ["unknown"]])
def test_clearing_no_known_group_clears_nothing(train, groups):
    train.put(keys=["a"], groups=["p"])
    train.clear(groups=groups)
    assert train.list() == {"a": {}}


def test_the_leftovers_of_a_reused_label_are_incomplete(partition):
    partition.put({"x": list(range(11))}, groups=["reused"] * 7 + ["whole"] * 4)
    assert partition.incomplete_groups(4, ["x"]) == {"reused": 3}
