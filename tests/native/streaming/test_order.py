import collections

import numpy as np
import pytest

from support.rows import drain, flatten, numbered, put_tagged, take_keys


def test_rows_come_oldest_first_whenever_they_became_ready(train):
    train.put(keys=["c", "a", "b"])
    train.put({"x": [1, 2, 3]}, ["b", "a", "c"])
    assert take_keys(train, 3, ["x"]) == ["c", "a", "b"]


@pytest.mark.parametrize(("descending", "order"), [(False, [3, 2, 0, 4, 1, 5]), (True, [0, 4, 2, 3, 1, 5])])
def test_order_by_a_tag_keeps_ties_in_order_and_puts_rows_without_it_last(train, descending, order):
    put_tagged(train, [{"p": 2}, {}, {"p": np.float32(1.5)}, {"p": -1}, {"p": 2.0}, {"p": None}])
    assert flatten(drain(train, 2, order_by="p", descending=descending)) == [f"k{index}" for index in order]


def test_a_new_or_changed_priority_counts_from_the_next_take(train):
    put_tagged(train, [{"p": 1}, {"p": 2}, {"p": 3}])
    assert take_keys(train, 1, order_by="p") == ["k0"]
    train.put(keys=["k2", "urgent"], tags=[{"p": 0}, {"p": -1}])
    assert take_keys(train, 3, order_by="p") == ["urgent", "k2", "k1"]


def test_a_group_ranks_as_its_foremost_row(train):
    put_tagged(train, [{"p": p} for p in (2, 3, 9, 1)], groups=["p", "p", "q", "q"])
    assert take_keys(train, 4, group_size=2, order_by="p") == ["k2", "k3", "k0", "k1"]


def test_a_seed_gives_each_row_once_in_an_order_of_its_own(train):
    train.put(keys=numbered(50))
    first, again, other = (
        flatten(drain(train, 7, task=task, seed=seed)) for task, seed in [("a", 1), ("b", 1), ("c", 2)]
    )
    assert sorted(first) == sorted(other) == sorted(numbered(50))
    assert numbered(50) != first == again != other


def test_rows_are_drawn_in_proportion_to_their_weights(train):
    put_tagged(train, [{"w": 1}, {"w": 3}] * 5000)
    with train.take("task", [], 500, seed=0, weight_by="w") as batch:
        # Four standard deviations.
        assert sum(tag["w"] == 3 for tag in batch.tags) == pytest.approx(375, abs=40)


def test_rows_with_no_weight_come_last(train):
    put_tagged(train, [{"w": 0}, {}, {"w": -1}, {"w": "heavy"}, {"w": 1e-9}])
    assert take_keys(train, 5, seed=0, weight_by="w") == ["k4", "k0", "k1", "k2", "k3"]


@pytest.mark.parametrize("order", [{}, {"seed": 3}], ids=["arrival", "seeded"])
def test_each_row_is_used_as_often_as_asked_and_never_twice_in_a_batch(train, order):
    train.put(keys=numbered(5))
    batches = drain(train, 2, uses=3, **order)
    assert collections.Counter(flatten(batches)) == dict.fromkeys(numbered(5), 3)
    assert all(len(set(batch)) == len(batch) for batch in batches)


def test_in_order_of_arrival_a_row_is_used_up_before_newer_ones(train):
    train.put(keys=["a", "b"])
    assert flatten(drain(train, 1, uses=2)) == ["a", "a", "b", "b"]


def test_a_failed_delivery_is_not_a_use(train):
    train.put(keys=["a"])
    train.take("task", [], 1, uses=2).release()
    assert drain(train, 1, uses=2) == [["a"], ["a"]]


def test_a_group_weighs_what_its_rows_weigh_together(train):
    put_tagged(train, [{"w": w} for w in (1, 1, 0, 1e12)], groups=["light", "light", "heavy", "heavy"])
    assert take_keys(train, 2, group_size=2, seed=0, weight_by="w") == ["k2", "k3"]


def test_draws_stay_random_under_a_moving_filter(partition):
    partition.put({"x": list(range(100))}, tags=[{"version": 100}] * 100)
    drawn = set()
    for bound in range(8):
        with partition.take("task", ["x"], 4, seed=0, uses=8, where={"version": {">=": bound}}) as batch:
            drawn.update(batch.data["x"])
    assert len(drawn) > 20
