from support.deployments import MIB, used_bytes
from support.rows import assert_nothing_offered, drain, take_keys
from support.waiting import PATIENCE, wait_until


def test_a_row_goes_once_all_named_tasks_have_acknowledged_it(address, train):
    train.set_lifetime(tasks=["score", "update"])
    train.put({"x": [bytes(MIB)]}, ["a"])
    take_keys(train, 1, task="update")
    take_keys(train, 1, task="bystander")
    train.take("score", [], 1).release()
    assert list(train.list()) == ["a"]
    take_keys(train, 1, task="score")
    assert train.list() == {}
    wait_until(lambda: used_bytes(address) == 0)


def test_a_lifetime_applies_to_stored_rows_and_replaces_the_last(train):
    train.put(keys=["a", "b"])
    take_keys(train, 1)
    train.set_lifetime(tasks=["task"])
    assert list(train.list()) == ["b"]
    train.set_lifetime()
    assert take_keys(train, 1) == list(train.list()) == ["b"]


def test_a_row_lives_until_its_last_use(train):
    train.set_lifetime(tasks=["task"])
    train.put(keys=["a"])
    assert (drain(train, 1, uses=3), train.list()) == ([["a"]] * 3, {})


def test_a_row_that_was_set_aside_is_kept(train):
    train.set_lifetime(tasks=["task"])
    train.put(keys=["a"])
    train.take("task", [], 1, max_attempts=1).release()
    assert (drain(train, 1), train.list()) == ([], {"a": {}})


def test_rows_expire_with_no_request_to_prompt_it_and_the_feed_says_so(train):
    train.put(keys=["a"])
    cursor = train.changes().cursor
    train.set_lifetime(ttl=0.05)
    assert train.changes(cursor, timeout=PATIENCE).cleared == ["a"]
    assert_nothing_offered(train)


def test_young_rows_stay(train):
    train.set_lifetime(ttl=3600)
    train.put(keys=["a"])
    assert take_keys(train, 1) == list(train.list()) == ["a"]


def test_a_held_row_is_spared_until_its_lease_ends(train):
    train.put(keys=["held", "idle"])
    batch = train.take("task", [], 1)
    train.set_lifetime(ttl=0.01)
    wait_until(lambda: "idle" not in train.list())
    batch.put({"x": [1]})
    assert train.get(["held"]) == {"x": [1]}
    batch.release()
    assert train.list() == {}


def test_expiry_ends_a_stream_that_an_unfinished_row_held_open(train):
    train.put(keys=["never scored"])
    train.set_lifetime(ttl=0.05)
    assert drain(train, 1, ["reward"]) == []
