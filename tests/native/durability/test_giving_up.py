"""A call that waits for servers can time out or be cancelled, and leaves nothing behind."""

import asyncio
import concurrent.futures
import signal
import time

import pytest
import torch

import headrace
from support.child import exit_code, fork, say, wait_for_test
from support.deployments import wait_for_takes
from support.restarting import each_victim
from support.rows import assert_nothing_offered, drain, flatten, numbered
from support.waiting import PATIENCE, in_background


@each_victim
def test_a_call_gives_up_after_its_own_timeout_and_leaves_nothing(servers, train, victims):
    train.put({"x": [1]}, ["a"])
    servers.crash(victims)
    with pytest.raises(headrace.UnavailableError, match=r"waited 0\.2 s"):
        train.put({"x": [2]}, ["given up"], timeout=0.2)
    with pytest.raises(headrace.DeadlineError, match=r"waited 0\.2 s"):
        train.take("task", ["x"], 1, timeout=0.2, max_attempts=1)
    servers.start()
    assert drain(train, 2, ["x"], max_attempts=1) == [["a"]]


@each_victim
def test_publishing_weights_gives_up_after_its_own_timeout(servers, client, victims):
    servers.crash(victims)
    with pytest.raises(headrace.UnavailableError, match=r"waited 0\.2 s"):
        client.weights("policy").publish({"bias": torch.ones(3)}, version=1, timeout=0.2)


def test_a_wait_goes_on_after_a_restart_for_the_rest_of_its_time_and_tells_the_whole(address, servers, client, train):
    opening = in_background(client.weights("policy").open, timeout=12)
    taking = in_background(train.take, "task", [], 1, timeout=12)
    wait_for_takes(address, 1)
    servers.restart()
    for waiting in [opening, taking]:
        with pytest.raises(
            headrace.DeadlineError, match=r"nothing came in 12 s; after an outage.* (\d|1[01])(\.\d+)? s|12 s in all"
        ):
            waiting.result(PATIENCE)


def test_closing_a_stream_ends_the_wait_for_its_acknowledgement_which_still_counts(servers, train):
    train.put(keys=["a"])
    stream = train.stream("task", [], 1)
    next(stream)
    servers.crash()
    rest = in_background(lambda: next(stream, "ended"))
    with pytest.raises(concurrent.futures.TimeoutError):
        rest.result(1)
    stream.close()
    assert rest.result(PATIENCE) == "ended"
    servers.start()
    assert_nothing_offered(train)


@pytest.mark.parametrize("has_run_out", [False, True])
def test_a_stream_that_goes_on_hears_once_what_became_of_an_acknowledgement_that_gave_up(servers, train, has_run_out):
    train.put(keys=["a", "b"])
    stream = train.stream("task", [], 1, timeout=0.3, lease=0.1 if has_run_out else None)
    next(stream)
    if has_run_out:
        # It waits for the row that is held.
        train.take("task", [], 2, timeout=PATIENCE).release(failed=False)
        train.list()
    servers.crash()
    for _ in range(2):
        with pytest.raises(headrace.DeadlineError, match=r"cannot acknowledge.*waited 0\.3 s"):
            next(stream)
    servers.start()
    train.list()
    if has_run_out:
        with pytest.raises(headrace.DeadlineError, match="has run out"):
            next(iter(stream))
    assert next(stream).keys == ["a" if has_run_out else "b"]


def test_a_stream_does_not_repeat_a_refusal_that_its_consumer_has_heard(servers, train):
    train.put(keys=["a", "b"])
    stream = train.stream("task", [], 1, timeout=0.3, lease=0.1)
    batch = next(stream)
    train.take("task", [], 2, timeout=PATIENCE).release(failed=False)
    train.list()
    servers.crash()
    with pytest.raises(headrace.DeadlineError, match="waited"):
        next(stream)
    servers.start()
    with pytest.raises(headrace.DeadlineError, match="has run out"):
        batch.acknowledge()
    assert next(stream).keys == ["a"]


def test_a_prefetching_stream_gives_up_after_its_own_timeout_and_can_go_on(servers, train):
    train.put(keys=["a"])
    stream = train.stream("task", [], 1, prefetch=1, timeout=0.3)
    next(stream).acknowledge()
    servers.crash()
    with pytest.raises(headrace.DeadlineError):
        next(stream)
    servers.start()
    train.put(keys=["b"])
    assert next(stream).keys == ["b"]


def test_polling_for_changes_sees_nothing_new_during_an_outage(servers, train):
    train.put(keys=["a"])
    cursor = train.changes().cursor
    servers.crash()
    assert train.changes(cursor, timeout=0.1) == ({}, [], cursor)


@pytest.mark.parametrize("is_async", [False, True], ids=["blocking", "async"])
def test_ctrl_c_ends_the_wait_and_the_call_has_no_effect(processes, servers, train, is_async):
    address = servers.address

    def produce():
        train = headrace.connect(address).partition("train")
        say("connected")
        wait_for_test()
        signal.signal(signal.SIGALRM, lambda *_: signal.raise_signal(signal.SIGINT))
        try:
            signal.setitimer(signal.ITIMER_REAL, 0.2)
            asyncio.run(train.put_async(keys=["no"])) if is_async else train.put(keys=["no"])
        except KeyboardInterrupt:
            say("interrupted")
        train.put(keys=["yes"])

    producer = processes.call(produce)
    producer.hear()
    servers.crash()
    producer.resume()
    assert producer.hear() == "interrupted"
    servers.start()
    assert (producer.hear(), train.list()) == (None, {"yes": {}})


def test_closing_the_client_ends_the_wait(servers, client, train):
    servers.crash()
    listing = in_background(train.list)
    time.sleep(0.1)
    client.close()
    with pytest.raises(headrace.Error, match="closed"):
        listing.result(PATIENCE)


@pytest.mark.parametrize("prefetch", [0, 2])
@pytest.mark.parametrize("share", [{}, {"rank": 0, "ranks": 1}], ids=["whole", "rank"])
def test_a_loop_that_gives_up_with_a_batch_in_hand_repeats_and_skips_nothing(servers, train, prefetch, share):
    train.put(keys=numbered(5))
    train.seal()
    stream, seen = train.stream("task", [], 1, prefetch=prefetch, timeout=1, max_attempts=1, **share), []

    def consume():
        for batch in stream:
            seen.extend(batch.keys)
            servers.crash()

    # The error, and with it the first loop, stays alive.
    with pytest.raises(headrace.DeadlineError, match=r"cannot acknowledge.*waited 1 s") as _kept:
        consume()
    servers.start()
    # The stream's short timeout would also bound its wait for the new connection.
    train.list()
    assert seen + flatten(batch.keys for batch in stream) == numbered(5)
    assert train.list_set_aside("task") == []


async def cancel_during_an_outage(servers, call):
    servers.crash()
    with pytest.raises(asyncio.TimeoutError):
        await asyncio.wait_for(call, 0.3)
    servers.start()


def test_a_cancelled_step_of_a_stream_repeats_no_batch(servers, train):
    async def consume():
        stream = train.stream_async("task", [], 1, max_attempts=1)
        first = await anext(stream)
        await cancel_during_an_outage(servers, anext(stream))
        return [first.keys, *[batch.keys async for batch in stream]]

    train.put(keys=["a", "b"])
    train.seal()
    assert (asyncio.run(consume()), train.list_set_aside("task")) == ([["a"], ["b"]], [])


def test_a_cancelled_acknowledgement_can_be_made_again(servers, train):
    train.put(keys=["a"])
    batch = train.take("task", [], 1)
    asyncio.run(cancel_during_an_outage(servers, batch.acknowledge_async()))
    batch.acknowledge()
    del batch
    assert_nothing_offered(train)


def test_a_block_whose_end_is_cancelled_is_acknowledged(servers, train):
    async def work():
        async with batch:
            pass

    train.put(keys=["a"])
    train.set_lifetime(tasks=["task"])
    batch = train.take("task", [], 1)
    asyncio.run(cancel_during_an_outage(servers, work()))
    assert train.list() == {}


def test_the_first_calls_of_a_forked_child_have_their_own_timeouts(processes, servers):
    address = servers.address

    def work():
        train = headrace.connect(address).partition("train")
        cursor = train.changes().cursor

        def child():
            with pytest.raises(headrace.DeadlineError, match=r"waited 0\.2 s"):
                train.take("task", [], 1, timeout=0.2)
            with pytest.raises(headrace.UnavailableError, match=r"waited 0\.2 s"):
                train.put(keys=["a"], timeout=0.2)
            assert train.changes(cursor, timeout=0.2) == ({}, [], cursor)

        say("connected")
        wait_for_test()
        return exit_code(fork(child))

    parent = processes.call(work)
    parent.hear()
    servers.crash()
    parent.resume()
    assert parent.hear() == 0
