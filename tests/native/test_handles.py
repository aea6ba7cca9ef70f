"""Pickles and copies of clients and partitions, and `connect(wait=)`."""

import asyncio
import concurrent.futures
import copy
import pickle

import pytest

import headrace
from support.deployments import MIB
from support.ports import lasting_address
from support.twins import Twin
from support.waiting import PATIENCE, in_background, in_threads

TOKEN = "a-secret-of-its-own"


def sent(handle):
    return pickle.loads(pickle.dumps(handle))


def test_a_pickled_partition_works_in_another_process(processes, client, partition, transport):
    def work():
        partition.put({"x": [1]}, ["a"])
        return client.partitions()

    assert processes.call(work).hear() == ["train"]
    assert partition.get(["a"]) == {"x": [1]}


FIRST_CALLS = {
    "get": lambda train: train.get(["a"])["x"],
    "put": lambda train: train.put({"x": [1]}, ["b"]) or train.get(["b"])["x"],
    "take": lambda train: train.take("task", ["x"], 1).data["x"],
    "stream": lambda train: next(train.stream("task", ["x"], 1, prefetch=1)).data["x"],
    "count": lambda train: [train.count()],
}


@pytest.mark.parametrize("form", [lambda it: it, Twin], ids=["blocking", "async"])
@pytest.mark.parametrize("name", FIRST_CALLS)
def test_any_call_can_be_the_first(partition, name, form):
    partition.put({"x": [1]}, ["a"])
    assert FIRST_CALLS[name](form(sent(sent(partition)))) == [1]


def test_many_first_calls_at_once_end_up_on_one_connection(client):
    copied = sent(client)
    copied_train = copied.partition("train")
    client.partition("train").put({"x": [*range(8)]})
    batches = in_threads(8, lambda _: copied_train.take("task", ["x"], 1))
    copied.close()
    assert sorted(client.partition("train").take("task", ["x"], 8, timeout=PATIENCE)["x"]) == [*range(8)]
    del batches


def test_it_does_not_connect_before_its_first_use():
    with lasting_address() as address:
        with headrace.serve(MIB, listen=address), headrace.connect(address) as client:
            pickled = pickle.dumps(client.partition("train"))
        train = pickle.loads(pickled)
        assert train.name == "train"
        with pytest.raises(headrace.InvalidInputError, match="min_rows"):
            train.take("task", [], 1, min_rows="one")
        with pytest.raises(headrace.UnavailableError, match=address):
            train.list()
        with headrace.serve(MIB, listen=address):
            assert train.list() == {}


def test_its_first_use_waits_for_servers_that_have_a_data_folder(tmp_path):
    with lasting_address() as address:
        with headrace.serve("16M", listen=address, data_dir=tmp_path), headrace.connect(address) as client:
            client.partition("train").put(keys=["a"])
            train = sent(sent(client.partition("train")))
        listing = in_background(train.list)
        assert not concurrent.futures.wait([listing], timeout=0.1).done
        with headrace.serve("16M", listen=address, data_dir=tmp_path):
            assert listing.result(PATIENCE) == {"a": {}}


@pytest.mark.parametrize("is_used", [False, True])
def test_closing_it_closes_the_partitions_that_came_with_it_and_not_the_original(client, partition, is_used):
    copied, copied_train = sent((client, partition))
    assert not is_used or copied_train.list() == {}
    copied.close()
    with pytest.raises(headrace.UnavailableError, match="closed"):
        copied_train.list()
    assert partition.list() == {}


def test_a_pickle_holds_no_token_and_a_copy_needs_none(monkeypatch):
    monkeypatch.setenv("HEADRACE_TRANSPORT", "tcp")
    with headrace.serve(MIB, token=TOKEN) as server, headrace.connect(server.address, token=TOKEN) as client:
        pickled = pickle.dumps((client, client.partition("train")))
        assert TOKEN.encode() not in pickled
        _, train = pickle.loads(pickled)
        with pytest.raises(headrace.AuthenticationError):
            train.list()
        settings = copy.deepcopy({"client": client, "train": client.partition("train")})
        assert settings["client"].partitions() == []
        assert copy.copy(settings["train"]).list() == {}
        monkeypatch.setenv("HEADRACE_TOKEN", TOKEN)
        assert train.list() == {}


def test_connect_waits_for_a_server_that_starts_later(transport):
    async def connect():
        async with headrace.connect_async(address, wait=PATIENCE) as client:
            return await client.partitions_async()

    with lasting_address() as address:
        blocking = in_background(lambda: headrace.connect(address, wait=PATIENCE).partitions())
        awaited = in_background(asyncio.run, connect())
        assert not concurrent.futures.wait([blocking, awaited], timeout=0.1).done
        with headrace.serve(MIB, listen=address):
            assert (blocking.result(PATIENCE), awaited.result(PATIENCE)) == ([], [])


def test_connect_gives_up_at_the_end_of_its_wait_or_for_a_wrong_token(monkeypatch):
    with lasting_address() as address, pytest.raises(headrace.UnavailableError, match=address):
        headrace.connect(address, wait=0.05)
    monkeypatch.setenv("HEADRACE_TRANSPORT", "tcp")
    with headrace.serve(MIB) as server:
        with pytest.raises(headrace.AuthenticationError):
            headrace.connect(server.address, token=TOKEN, wait=float("inf"))
        for wait in (-1, "60", float("nan")):
            with pytest.raises(headrace.InvalidInputError, match="wait"):
                headrace.connect(server.address, wait=wait)
    with pytest.raises(headrace.Error, match="no-port"):
        headrace.connect("no-port", wait=float("inf"))
