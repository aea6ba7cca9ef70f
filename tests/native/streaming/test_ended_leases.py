"""A batch whose rows were taken back can neither change them nor report them done."""

import pytest

import headrace
from support.interrupted_changes import proxied
from support.proxy import Fault
from support.rows import contents, take_keys
from support.waiting import PATIENCE

CALLS = {
    "put": lambda batch: batch.put({"reward": ["late"]}),
    "tag": lambda batch: batch.put(tags=[{"late": True}]),
    "clear": lambda batch: batch.clear(),
    "acknowledge": lambda batch: batch.acknowledge(),
}


@pytest.fixture(params=CALLS)
def call(request):
    return CALLS[request.param]


@pytest.fixture(autouse=True)
def one_row(partition):
    partition.put({"x": [1]}, ["a"])


def assert_refused_after_a_successor(partition, stale, call, error, cause):
    with partition.take("task", ["x"], 1, timeout=PATIENCE) as successor:
        successor.put({"reward": ["right"]})
        for _ in range(2):
            with pytest.raises(error, match=cause):
                call(stale)
    with pytest.raises(error, match=cause):
        call(stale)
    assert contents(partition) == {"a": ({}, {"x": [1], "reward": ["right"]})}


def test_after_its_lease_ran_out(train, call):
    stale = train.take("task", ["x"], 1, lease=0.1)
    assert_refused_after_a_successor(train, stale, call, headrace.DeadlineError, "lease of 0.1 s has run out")


def test_after_it_was_released(train, call):
    stale = train.take("task", ["x"], 1)
    stale.release()
    assert_refused_after_a_successor(train, stale, call, headrace.NotFoundError, "released")


def test_after_a_checkpoint_was_loaded(client, train, call, tmp_path):
    stale = train.take("task", ["x"], 1)
    client.save_checkpoint(tmp_path / "saved")
    client.load_checkpoint(tmp_path / "saved")
    assert_refused_after_a_successor(train, stale, call, headrace.NotFoundError, "checkpoint was loaded")


def test_after_its_connection_broke(monkeypatch, call):
    monkeypatch.setenv("HEADRACE_TRANSPORT", "tcp")
    with proxied() as it:
        it.near.put({"x": [1]}, ["a"])
        stale = it.far.take("task", ["x"], 1)
        with it.proxy.causing(Fault("List", "request", "both")), pytest.raises(headrace.UnavailableError):
            it.far.list()
        assert_refused_after_a_successor(it.near, stale, call, headrace.UnavailableError, "ended with its connection")


def test_after_another_replica_had_its_rows_set_aside(train):
    failing, stale = (train.take("task", ["x"], 1, replica=n, replicas=2, max_attempts=1) for n in (0, 1))
    failing.release()
    with pytest.raises(headrace.NotFoundError, match="set aside"):
        stale.put({"reward": ["late"]})


def test_an_acknowledged_batch_still_writes_and_clears(train):
    with train.take("task", ["x"], 1, lease=PATIENCE) as batch:
        pass
    batch.release()
    batch.acknowledge()
    batch.put({"reward": [2]})
    assert train.get(["a"]) == {"x": [1], "reward": [2]}
    batch.clear()
    assert train.list() == {}


def test_a_block_cannot_acknowledge_a_batch_whose_loop_has_ended(partition):
    with pytest.raises(headrace.NotFoundError, match="loop has ended"), next(iter(partition.stream("task", ["x"], 1))):
        pass
    assert take_keys(partition, 1, ["x"]) == ["a"]
