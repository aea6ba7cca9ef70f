"""Producers and two stages work on while their servers are killed. `KILLS=2000 KILL_SEED=1 pytest -s` runs longer."""

import collections
import hashlib
import itertools
import os
import random
import select
import sys
import time

import cloudpickle
import pytest

import headrace
from support.child import say
from support.deployments import MIB, used_bytes
from support.waiting import PATIENCE, wait_until

KILLS = int(os.environ.get("KILLS", 200))
SEED = int(os.environ.get("KILL_SEED", 0))
TRANSPORTS = ["auto", "tcp"]

# The workers cannot import this module.
cloudpickle.register_pickle_by_value(sys.modules[__name__])


def value_of(name):
    digest = hashlib.sha256(name.encode()).digest()
    # The largest take several connections over TCP, and are lent.
    large = 8 * MIB if digest[0] == 0 else 2 * MIB
    length = large + 4099 * digest[1] if digest[0] < 4 else digest[1] * digest[2] // 8
    return random.Random(name).randbytes(min(length, 65521)) * (length // 65521 + 1)


def start_worker(processes, address, log, transport, role):
    """It adds a line to `log` for each row that it has put or acknowledged."""

    def produce(train, archive):
        numbers, generator = itertools.count(), random.Random(transport)
        while not select.select([sys.stdin], [], [], 0)[0]:
            names = [f"{transport}-{next(numbers)}" for _ in range(generator.randint(1, 4))]
            keys = generator.choice([names, None])
            train.put({"x": [*map(value_of, names)]}, keys, tags=[{"name": name} for name in names])
            # Rows that stay among those that go give the compaction of cells and of the journal something to keep.
            if names[0].endswith("0"):
                archive.put({"x": [value_of(names[0])]}, tags=[{"name": names[0], "note": bytes(4000)}])
                yield [f"kept:{names[0]}"]
            yield names

    def consume(train):
        for batch in train.stream(role, ["x"] if role == "score" else ["x", "y"], 8, prefetch=int(transport == "tcp")):
            names = [tag["name"] for tag in batch.tags]
            assert all(key in (name, None) for key, name in zip(batch.keys, names, strict=True))
            assert batch.data["x"] == [*map(value_of, names)]
            scores = [value_of(f"score of {name}") for name in names]
            if role == "score":
                batch.put({"y": scores})
            else:
                assert batch.data["y"] == scores
            batch.acknowledge()
            yield names

    def work():
        os.environ["HEADRACE_TRANSPORT"] = transport
        with headrace.connect(address) as client, open(log, "a", buffering=1) as file:
            say("connected")
            train = client.partition("train")
            for names in produce(train, client.partition("archive")) if role == "put" else consume(train):
                file.write("".join(f"{name}\n" for name in names))

    return processes.call(work)


@pytest.mark.timeout(240 + KILLS)
def test_every_row_is_put_once_and_acknowledged_once_through_kills(processes, prepare, connect, tmp_path):
    servers, generator = prepare(units=2, memory="32M").start(), random.Random(SEED)
    train = connect(servers)
    train.set_lifetime(tasks=["score", "update"])
    logs = {role: tmp_path / f"{role}.log" for role in ["put", "score", "update"]}
    workers = [start_worker(processes, servers.address, logs[role], it, role) for role in logs for it in TRANSPORTS]
    assert {worker.hear() for worker in workers} == {"connected"}

    def progress():
        assert [process.poll() for process in workers + servers.all] == [None] * 9
        return [log.stat().st_size for log in logs.values()]

    def wait_for_traffic():
        # Twice, since a call that was answered before the kill may be logged after it.
        for _ in range(2):
            before = progress()
            wait_until(lambda before=before: all(now > then for now, then in zip(progress(), before, strict=True)))

    kills, started = collections.Counter(), time.monotonic()
    for _ in range(KILLS):
        moment = generator.choice(["traffic", "recovery"])
        if moment == "traffic":
            wait_for_traffic()
        time.sleep(generator.uniform(0, 0.02 if moment == "traffic" else 0.12))
        progress()
        victim, victims = generator.choice(
            [("controller", [0]), ("unit", [generator.randint(1, 2)]), ("all", [0, 1, 2])]
        )
        for index in victims:
            servers.all[index].kill()
        for index in victims:
            servers.all[index].wait()
            servers.launch_unit(index - 1) if index else servers.launch_controller()
        kills[victim, moment] += 1
    wait_for_traffic()

    for producer in workers[:2]:
        producer.resume()
        assert producer.wait(PATIENCE) == 0
    train.seal()
    assert [worker.wait(PATIENCE) for worker in workers] == [0] * 6
    put, scored, updated = (sorted(log.read_text().split()) for log in logs.values())
    print(f"{len(scored)} rows in {time.monotonic() - started:.0f} s, through {sorted(kills.items())}")
    with headrace.connect(servers.address) as client:
        (archive := client.partition("archive")).seal()
        kept = [(batch.tags[0]["name"], batch.data["x"]) for batch in archive.stream("check", ["x"], 1)]
        archive.remove()
    assert all(values == [value_of(name)] for name, values in kept)
    assert put == sorted(scored + [f"kept:{name}" for name, _ in kept])
    assert scored == updated
    assert train.rewind("update") == 0
    wait_until(lambda: used_bytes(servers.address) == 0)
