"""Shared, growing and half-finished work, after a spill, a checkpoint or a crash."""

import contextlib

import pytest
import torch

import headrace
from support.deployments import MIB
from support.equality import assert_identical
from support.meters import metering
from support.ports import lasting_address
from support.restarting import Servers
from support.rows import assert_nothing_offered, numbered, take_keys
from support.tensors import noise
from support.waiting import PATIENCE, in_background, wait_until

KEYS, IMAGE, TURNS = numbered(4), noise(512, 512), [noise(300 * turn, seed=turn) for turn in range(6)]


@pytest.fixture
def stack():
    with contextlib.ExitStack() as stack:
        yield stack


@pytest.fixture(params=["spill", "checkpoint", "crash", "cluster's crash"])
def upheaval(request, transport, stack, embed, processes, tmp_path):
    """A client, a meter, and a function that puts all that is stored through it."""
    if "crash" in request.param:
        units = 2 if "cluster" in request.param else 0
        servers = Servers(processes, stack.enter_context(lasting_address()), tmp_path / "data", units).start()
        client = stack.enter_context(headrace.connect(servers.address))
        meter = stack.enter_context(metering(servers.address))
        return client, meter, servers.restart
    client, meter = embed(8 * MIB, spill_dir=tmp_path / "spill" if request.param == "spill" else None)

    def spill():
        for _ in range(12):
            client.partition("filler").put({"x": [bytes(MIB)]})
        client.partition("filler").remove()
        # The filler has been freed by then, and the image's write has ended.
        wait_until(lambda: MIB <= meter.total("tq_storage_ssd_active_bytes") < 2 * MIB)

    def reload():
        client.save_checkpoint(tmp_path / "saved")
        assert (tmp_path / "saved").stat().st_size < 1.2 * MIB
        client.partition("train").remove()
        client.load_checkpoint(tmp_path / "saved")

    return client, meter, spill if request.param == "spill" else reload


def test_all_of_it_is_kept(upheaval):
    client, meter, go_through = upheaval
    train, prompts = client.partition("train"), client.partition("prompts")
    prompts.put({"image": [IMAGE] * 2, "dropped": [1, 2]}, ["p0", "p1"])
    train.set_limit(rows=4)
    train.link(KEYS, ["image", "dropped"], to="p1", partition=prompts, tags={"n": 1})
    train.clear(KEYS, fields=["dropped"])
    for turn in TURNS[:3]:
        train.append({"ids": [turn] * 4, "text": ["é"] * 4}, KEYS)
    with train.take("task", ["image"], 4, max_attempts=1) as batch:
        batch.put({"reward": [1.0]}, rows=[0], acknowledge=True)
        batch.release([1])
        batch.release(failed=False)
    wait_until(lambda: train.list_set_aside("task"))

    go_through()
    assert client.partitions() == ["prompts", "train"]
    assert [*train.get(KEYS)] == ["image"]
    assert take_keys(train, 2, ["image"]) == KEYS[2:]
    assert_nothing_offered(train, ["image"])
    with pytest.raises(headrace.StoreFullError, match="limit"):
        train.put(keys=["more"], timeout=0)
    prompts.remove()
    for turn in TURNS[3:]:
        train.append({"ids": [turn] * 2, "text": ["!"] * 2}, KEYS[:2], finish=turn is TURNS[-1])

    go_through()
    assert train.count(fields=["ids"]) == 2
    train.clear(KEYS[::2])
    result = train.get(KEYS[1::2], unfinished=True, slices={"image": slice(100, 400), "ids": slice(200, None)})
    assert_identical(result["image"].unbind(), (IMAGE[100:400],) * 2)
    assert_identical(result["ids"].unbind(), (torch.cat(TURNS)[200:], torch.cat(TURNS[:3])[200:]))
    assert result["text"] == ["ééé!!!", "ééé"]
    train.clear(KEYS)
    wait_until(meter.is_empty)


def test_calls_in_flight_and_a_batch_in_hand_outlast_crashes(stack, processes, tmp_path):
    servers = Servers(processes, stack.enter_context(lasting_address()), tmp_path / "data").start()
    train = stack.enter_context(headrace.connect(servers.address)).partition("train")
    train.set_limit(rows=4)
    train.put({"x": [*range(4)]}, KEYS)
    whole_test = 10 * PATIENCE
    batch = train.take("task", ["x"], 4, lease=whole_test)
    batch.release([0])
    batch.acknowledge([1])
    waiting = in_background(train.put, {"x": [4]}, ["late"], timeout=whole_test)
    pieces = [bytes([turn]) * 1000 for turn in range(150)]
    appending = in_background(
        lambda: [batch.append({"ids": [piece]}, rows=[2], tags={"turn": piece[0]}) for piece in pieces]
    )
    for turn in (20, 70):
        wait_until(lambda turn=turn: train.count({"turn": {">": turn}}))
        servers.restart()
    appending.result(PATIENCE)
    batch.renew()
    with pytest.raises(headrace.NotFoundError):
        batch.acknowledge([0])
    batch.release([3])
    batch.acknowledge()
    train.clear(["k1"])
    waiting.result(PATIENCE)
    assert train.get(["k2"], ["ids"], unfinished=True) == {"ids": [b"".join(pieces)]}
    assert take_keys(train, 3, ["x"]) == ["k0", "k3", "late"]
