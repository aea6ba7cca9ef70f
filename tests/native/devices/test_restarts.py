"""With a data folder, a read for a device starts over if the servers restart between its parts."""

import threading

import pytest
import torch

import headrace
from headrace._device import Staging
from support.equality import assert_identical
from support.ports import lasting_address
from support.restarting import Servers
from support.rows import numbered
from support.tensors import noise
from support.waiting import PATIENCE

KEYS = numbered(4)
COLUMN = noise(4, 40_000, dtype=torch.uint8)


@pytest.fixture
def servers(processes, tmp_path):
    with lasting_address() as address:
        yield Servers(processes, address, tmp_path / "data", units=1).start()


@pytest.fixture
def address(servers):
    return servers.address


@pytest.fixture(autouse=True)
def stored(partition):
    partition.put({"x": COLUMN}, KEYS)


@pytest.fixture
def interrupt(monkeypatch):
    """Has something happen once the next read's first part has arrived. Gives an event that follows it."""
    send, pending = Staging._send, []

    def send_and_interrupt(*arguments):
        send(*arguments)
        while pending:
            pending.pop(0)()

    def schedule(*actions):
        pending.extend([*actions, (happened := threading.Event()).set])
        return happened

    monkeypatch.setattr(Staging, "_send", send_and_interrupt)
    return schedule


def test_a_get_starts_over_and_mixes_no_versions(servers, partition, train, simulated, interrupt):
    newer = noise(4, 40_000, dtype=torch.uint8, seed=1)
    interrupt(servers.restart, lambda: partition.put({"x": newer}, KEYS))
    assert_identical(simulated.read(train.get(iter(KEYS), iter(["x"]), device="cuda")["x"]), newer)


@pytest.mark.parametrize("victims", ["controller", "units"])
def test_a_take_starts_over_and_that_is_no_failed_attempt(servers, train, simulated, interrupt, victims):
    happened = interrupt(lambda: servers.restart(victims))
    with train.take("task", ["x"], 4, device="cuda", max_attempts=1, timeout=PATIENCE) as batch:
        assert happened.is_set()
        assert_identical(simulated.read(batch.data["x"]), COLUMN)


def test_a_replica_that_starts_over_gets_what_the_other_got(servers, partition, simulated, interrupt):
    options = {"replicas": 2, "seed": 1, "timeout": PATIENCE}
    with partition.take("task", ["x"], 2, replica=0, **options) as first:
        interrupt(servers.restart)
        with partition.take("task", ["x"], 2, replica=1, device="cuda", **options) as second:
            assert_identical(simulated.read(second.data["x"]), first.data["x"])


def test_a_stream_goes_on_in_order_if_a_prefetch_is_interrupted(servers, partition, simulated, interrupt):
    partition.seal()
    rows = []
    for batch in partition.stream("task", ["x"], 1, device="cuda", prefetch=2, max_attempts=1):
        rows.append(simulated.read(batch.data["x"]))
        if len(rows) == 1:
            interrupt(servers.restart)
    assert_identical(torch.cat(rows), COLUMN)


def test_a_take_gives_up_after_its_own_timeout(servers, train, simulated, interrupt):
    interrupt(lambda: servers.crash("units"))
    with pytest.raises(headrace.DeadlineError, match="storage unit"):
        train.take("task", ["x"], 4, device="cuda", timeout=0.5, max_attempts=1)
    servers.start()
    assert train.take("task", [], 4, timeout=PATIENCE).keys == KEYS
