"""Changes whose request or reply is lost on the way. Each function makes one, and checks that it is applied once."""

import contextlib
import tempfile
from types import SimpleNamespace

import pytest

import headrace
import transfer_queue as tq
from support.batches import batch
from support.deployments import used_bytes
from support.proxy import Fault, Proxy
from support.rows import assert_nothing_offered, take_keys
from support.waiting import PATIENCE, wait_until
from transfer_queue._wiring.addresses import describe_server
from transfer_queue.utils.enum_utils import Role


@contextlib.contextmanager
def proxied():
    """A server's partition, as `far` through a proxy and as `near` without."""
    with (
        headrace.serve("16M") as server,
        Proxy(server.address) as proxy,
        headrace.connect(proxy.address) as client,
        headrace.connect(server.address) as near,
    ):
        far, near = client.partition("train"), near.partition("train")
        yield SimpleNamespace(address=server.address, proxy=proxy, client=client, far=far, near=near)


def keyless_put(loses, tells):
    with proxied() as it:
        with it.proxy.causing(fault := Fault("Publish", loses, tells)):
            it.far.put({"x": [b"first"]})
        it.proxy.deliver_late(fault)
        it.far.put({"x": [b"second"]})
        it.near.seal()
        rows = [taken.data["x"] for taken in it.near.stream("task", ["x"], 1, timeout=PATIENCE)]
        assert rows == [[b"first"], [b"second"]]
        it.near.remove()
        wait_until(lambda: used_bytes(it.address) == 0)


def clear(loses, tells):
    with proxied() as it:
        it.far.put({"x": ["old", "old"]}, ["a", "b"])
        # If the clear has been applied by then, a second application would remove this row.
        fault = Fault("Clear", loses, tells, meanwhile=lambda: it.near.put({"x": ["new"]}, ["a"]))
        with it.proxy.causing(fault):
            it.far.clear(["a", "b"])
        survivors = ["a"] if loses == "reply" else []
        assert list(it.near.list()) == survivors
        it.near.put({"x": ["newer"]}, ["b"])
        it.proxy.deliver_late(fault)
        assert list(it.far.list()) == [*survivors, "b"]


def acknowledgement(loses, tells):
    with proxied() as it:
        it.far.put({"x": [1]}, ["a"])
        taken = it.far.take("task", ["x"], 1, uses=2)
        fault = Fault("Acknowledge", loses, tells)
        if (loses, tells) == ("request", "both"):
            # The lease ends with its connection, which the controller is told of before the client.
            with it.proxy.causing(fault), pytest.raises(headrace.Error, match="cannot acknowledge"):
                taken.acknowledge()
            assert take_keys(it.near, 1, ["x"], uses=2) == ["a"]
        else:
            with it.proxy.causing(fault):
                taken.acknowledge()
        it.proxy.deliver_late(fault)
        assert take_keys(it.far, 1, ["x"], uses=2) == ["a"]
        assert_nothing_offered(it.near, ["x"], uses=2)


def fetch(loses, tells):
    with proxied() as it:
        client = tq.TransferQueueClient("far", describe_server(Role.CONTROLLER, it.proxy.address, None))
        it.near.put(batch(x=[0, 1, 2, 3]))

        def fetch_two():
            return client.get_meta(["x"], 2, "train", task_name="task").global_indexes

        with contextlib.closing(client):
            with it.proxy.causing(fault := Fault("Fetch", loses, tells)):
                if loses == "reply":
                    assert fetch_two() == [0, 1]
                else:
                    with pytest.raises(headrace.UnavailableError, match="not served"):
                        fetch_two()
            it.proxy.deliver_late(fault)
            rest = [[2, 3]] if loses == "reply" else [[0, 1], [2, 3]]
            assert [fetch_two() for _ in rest] == rest
            assert client.check_consumption_status("task", "train")


def retry(loses, tells):
    def set_aside():
        it.near.take("task", [], 1, max_attempts=1, timeout=PATIENCE).release()
        wait_until(lambda: it.near.list_set_aside("task"))

    with proxied() as it:
        it.far.put(keys=["a"])
        set_aside()
        # If the retry has been applied by then, a second application would undo this failure.
        fault = Fault("ListSetAside", loses, tells, meanwhile=set_aside if loses == "reply" else lambda: None)
        with it.proxy.causing(fault):
            it.far.retry("task")
        if loses == "request":
            set_aside()
        it.proxy.deliver_late(fault)
        assert [row.key for row in it.far.list_set_aside("task")] == ["a"]


def clear_of_lost_rows(loses, tells):
    with proxied() as it:
        it.far.put(keys=["a"])
        with it.proxy.causing(fault := Fault("ListLost", loses, tells)):
            it.far.clear_lost()
        it.proxy.deliver_late(fault)
        assert list(it.far.list()) == ["a"]


def load(loses, tells):
    with proxied() as it, tempfile.TemporaryDirectory() as folder:
        it.far.put({"x": [1]}, ["saved"])
        it.client.save_checkpoint(f"{folder}/saved")
        it.far.put({"x": [2]}, ["later"])
        with it.proxy.causing(fault := Fault("Commit", loses, tells)):
            if loses == "reply":
                it.client.load_checkpoint(f"{folder}/saved")
            else:
                with pytest.raises(headrace.UnavailableError):
                    it.client.load_checkpoint(f"{folder}/saved")
        it.proxy.deliver_late(fault)
        assert list(it.near.list()) == (["saved"] if loses == "reply" else ["saved", "later"])


CHANGES = [keyless_put, clear, acknowledgement, fetch, retry, clear_of_lost_rows, load]
