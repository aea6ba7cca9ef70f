import concurrent.futures

import psutil
import pytest

import headrace
from support.child import say
from support.deployments import MIB, arenas, wait_for_takes
from support.waiting import PATIENCE, in_background, wait_until

BUDGET = 32 * MIB
ROW_BYTES = 4 * MIB


def fill(partition):
    """Puts rows until the store is full, and gives the refusal."""
    with pytest.raises(headrace.StoreFullError) as refusal:  # noqa: PT012
        for _ in range(BUDGET // ROW_BYTES + 1):
            partition.put({"blob": [bytes(ROW_BYTES)]}, timeout=0.01)
    return refusal.value


def resident_bytes(pid):
    """The arena counts whole, since pages that only clients have touched are not in the server's resident set."""
    memory = psutil.Process(pid).memory_info()
    return memory.rss - memory.shared + sum(arenas(pid).values())


@pytest.fixture
def address():
    with headrace.serve(BUDGET) as server:
        yield server.address


def test_a_put_into_a_full_store_is_refused_at_its_deadline(train):
    assert "budget" in str(fill(train))


def test_a_take_that_can_never_fit_is_refused_without_waiting_for_its_timeout(address, train):
    waiting = in_background(train.take, "task", ["blob"], 20, timeout=10 * PATIENCE)
    wait_for_takes(address, 1)
    fill(train)
    with pytest.raises(headrace.StoreFullError, match="can never fit: 20 rows"):
        waiting.result(PATIENCE)
    with pytest.raises(headrace.StoreFullError, match="can never fit"):
        train.take("later", ["blob"], 20, timeout=10)
    train.seal()
    assert len(train.take("task", ["blob"], 20)) == BUDGET // ROW_BYTES


def test_rows_that_a_take_is_not_going_to_get_do_not_count_against_it(train):
    train.put({"blob": [b"small"] * 10}, tags=[{"fresh": True}] * 10)
    train.put({"blob": [bytes(ROW_BYTES // 2)]})
    fill(train)
    for fields, where in [(["blob"], {"fresh": True}), (["summary"], None)]:
        with pytest.raises(headrace.DeadlineError):
            train.take("task", fields, 40, where=where, timeout=0.01)


def test_a_take_that_would_fit_waits_in_a_store_that_others_have_filled(client, train):
    train.put({"blob": [bytes(ROW_BYTES)]})
    fill(client.partition("other"))
    fill(train)
    with pytest.raises(headrace.DeadlineError, match="puts to it find no room"):
        train.take("task", ["blob"], 4, timeout=0.01)


def test_a_waiting_put_goes_in_once_a_batch_is_acknowledged(train):
    train.set_lifetime(tasks=["task"])
    fill(train)
    with train.take("task", ["blob"], 2):
        putting = in_background(train.put, {"blob": [bytes(ROW_BYTES)]}, ["late"], timeout=PATIENCE)
        assert not concurrent.futures.wait([putting], timeout=0.05).done
    putting.result(PATIENCE)
    assert list(train.list()) == ["late"]


def test_a_waiting_put_goes_in_once_rows_expire(client, train):
    fill(train)
    other = client.partition("other")
    putting = in_background(other.put, {"blob": [bytes(ROW_BYTES)]}, ["late"], timeout=PATIENCE)
    train.set_lifetime(ttl=0.05)
    putting.result(PATIENCE)
    assert list(other.list()) == ["late"]


def test_writers_wait_for_a_slow_consumer_and_the_server_stays_within_its_budget(processes, transport):
    server = processes.serve("--memory", str(BUDGET))
    address, writers, rows_each = server.address, 4, 16

    def write(writer):
        train = headrace.connect(address).partition("train")
        say("connected")
        for row in range(writer * rows_each, (writer + 1) * rows_each):
            train.put({"blob": [bytes([row]) * ROW_BYTES]}, [str(row)], timeout=PATIENCE)

    with headrace.connect(address) as client:
        train = client.partition("train")
        train.set_lifetime(tasks=["task"])
        resident = [resident_bytes(server.pid)]
        children = [processes.call(lambda writer=writer: write(writer)) for writer in range(writers)]
        assert [child.hear() for child in children] == ["connected"] * writers

        seen, total = [], writers * rows_each
        while len(seen) < total:
            # The consumer is slow in that it goes on only once the store is nearly full.
            backlog = min(BUDGET // ROW_BYTES - 1, total - len(seen))
            wait_until(lambda backlog=backlog: len(train.list()) >= backlog)
            assert len(train.list()) <= BUDGET // ROW_BYTES
            resident.append(resident_bytes(server.pid))
            with train.take("task", ["blob"], 1, timeout=PATIENCE) as batch:
                seen.append(int(batch.keys[0]))
                assert batch.data["blob"][0].count(seen[-1]) == ROW_BYTES

    assert (sorted(seen), [child.hear() for child in children]) == (list(range(total)), [None] * writers)
    assert BUDGET - ROW_BYTES <= max(resident) < resident[0] + BUDGET + ROW_BYTES
