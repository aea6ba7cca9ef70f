"""The core under threads, event loops and fork, for a Python that has neither torch nor NumPy."""

import asyncio
import contextlib
import ctypes
import gc
import multiprocessing
import operator
import os
import signal
import sys
import threading
from functools import partial

import psutil
import pytest

import headrace
from headrace import _native
from support.child import exit_code, fork, say, wait_for_test
from support.rows import assert_nothing_offered, numbered, take_keys
from support.waiting import PATIENCE, in_background, in_threads, wait_until

pytestmark = pytest.mark.usefixtures("transport")


def test_text_needs_no_heavy_imports(processes):
    def round_trip():
        with headrace.serve("16M") as server, headrace.connect(server.address) as client:
            client.partition("train").put({"text": ["hello", {1j}]}, ["a", "b"], tags=[{"n": (1,)}, {}])
            columns = client.partition("train").get(["a", "b"])
        return columns, [name for name in ["torch", "numpy", "ray", "tensordict"] if name in sys.modules]

    assert processes.call(round_trip).hear() == ({"text": ["hello", {1j}]}, [])


def test_rows_pass_through_two_stages(partition):
    partition.put({"text": ["a", "bb"], "extra": [b"\0", (1, None)]}, ["a", "b"], tags=[{"n": 1}, {"n": 2}])
    with partition.take("score", ["text"], 2) as batch:
        batch.put({"score": [len(text) for text in batch.data["text"]]})
    assert_nothing_offered(partition, task="score")
    assert partition.get(["b", "a"]) == {"text": ["bb", "a"], "extra": [(1, None), b"\0"], "score": [2, 1]}
    partition.clear(["a"])
    assert partition.list() == {"b": {"n": 2}}


def test_a_server_and_a_client_live_in_an_event_loop(processes):
    address = processes.reserve_address()

    async def main():
        async with headrace.serve_async("16M", listen=address), headrace.connect_async(address) as client:
            await client.partition("train").put_async({"x": [1]})
            async with client.partition("train").take_async("task", ["x"], 1) as batch:
                assert batch.data == {"x": [1]}
            with pytest.raises(headrace.DeadlineError):
                await client.partition("train").take_async("task", ["x"], 1, timeout=0)
        with pytest.raises(headrace.UnavailableError):
            await headrace.connect_async(address)

    asyncio.run(main())


def test_a_blocking_call_works_inside_a_running_loop(partition):
    async def main():
        putting = asyncio.ensure_future(partition.put_async({"x": [1]}, ["a"]))
        await asyncio.sleep(0)
        # The put has to finish although its loop is blocked.
        keys = take_keys(partition, 1, ["x"])
        await putting
        return keys

    assert asyncio.run(main()) == ["a"]


def test_a_new_loop_for_each_call_leaks_no_descriptors(partition):
    asyncio.run(partition.put_async({"x": [1]}, ["a"]))
    asyncio.run(partition.get_async(["a"]))
    before = psutil.Process().num_fds()
    gc.disable()
    try:
        assert [asyncio.run(partition.get_async(["a"])) for _ in range(200)] == [{"x": [1]}] * 200
        wait_until(lambda: psutil.Process().num_fds() <= before)
    finally:
        gc.enable()


def test_many_threads_and_their_loops_share_a_client(partition):
    def work(thread):
        for key in numbered(20, f"{thread}-"):
            partition.put({"x": [key * 2000]}, [key])
            read = asyncio.run(partition.get_async([key])) if thread % 2 else partition.get([key])
            assert read == {"x": [key * 2000]}

    in_threads(32, work)
    assert len(partition.list()) == 32 * 20


def test_the_server_answers_while_its_process_holds_the_gil(processes):
    def host():
        say(headrace.serve("16M").address)
        # A call through `PyDLL` keeps the GIL. This one says so and then blocks, with no Python in between.
        libc = ctypes.PyDLL(None)
        libc.system(b"echo True; read line")

    server = processes.call(host)
    address, is_holding = server.hear(), server.hear()
    with headrace.connect(address) as client:
        client.partition("train").put({"x": [1]}, ["a"])
        assert is_holding
        assert take_keys(client.partition("train"), 1, ["x"]) == ["a"]


def test_a_forked_child_uses_its_parents_client(processes, address):
    def parent():
        train = headrace.connect(address).partition("train")
        asyncio.run(train.put_async({"x": ["parent"]}, ["a"]))

        def child():
            asyncio.run(train.put_async({"y": train.get(["a"])["x"]}, ["a"]))

        worker = multiprocessing.get_context("fork").Process(target=child)
        worker.start()
        worker.join()
        return worker.exitcode, train.get(["a"])

    assert processes.call(parent).hear() == (0, {"x": ["parent"], "y": ["parent"]})


@pytest.mark.parametrize("kind", ["names", "tags", "wrong_type"])
def test_a_fork_during_another_threads_first_call_of_a_kind_does_not_block_the_child(processes, address, kind):
    def parent():
        client, rows, begun = headrace.connect(address)._connection.native, _native.Rows.by_key(["a"]), threading.Lock()

        def new_call():
            return {
                "names": partial(client.get, "train", rows, ["x"]),
                "tags": partial(client.put, "train", rows, [{"x": 2**70}], _native.Columns(), None),
                "wrong_type": partial(_native.display_size, "large"),
            }[kind]

        def run(*steps):
            with contextlib.suppress(TypeError):
                list(map(operator.methodcaller("__call__"), steps))

        # No bytecode runs between these, so this thread gets the GIL where the call first lets go of it.
        steps = begun.release, partial(sum, range(10_000_000)), partial(sys.setswitchinterval, PATIENCE), new_call()
        begun.acquire()
        threading.Timer(0.1, run, steps).start()
        begun.acquire()
        sum(range(1_000_000))
        return exit_code(fork(lambda: (signal.alarm(int(PATIENCE / 4)), run(new_call()))))

    assert processes.call(parent).hear() == 0


def test_a_fork_while_other_threads_are_in_calls_harms_neither_side(processes):
    def parent():
        train = headrace.connect(headrace.serve("64M").address).partition("train")
        done = threading.Event()

        def round_trip(key):
            train.put({"x": [key * 100_000]}, [key])
            assert train.get([key], ["x"]) == asyncio.run(train.get_async([key], ["x"])) == {"x": [key * 100_000]}
            return done.is_set()

        def keep_busy(key):
            return any(round_trip(key) for _ in range(1_000_000))

        busy = [in_background(keep_busy, key) for key in "abc"]
        taking = in_background(train.take, "task", ["late"], 1)
        wait_until(lambda: len(train.list()) == 3)
        codes = [exit_code(fork(lambda: round_trip("z"))) for _ in range(30)]
        done.set()
        train.put({"late": [1]}, ["a"])
        return codes, [future.result() for future in busy], taking.result().keys

    assert processes.call(parent).hear() == ([0] * 30, [True] * 3, ["a"])


def test_a_forked_child_ends_nothing_of_its_parents(processes):
    def parent():
        server = headrace.serve("16M")
        client = headrace.connect(server.address)
        client.partition("train").put({"x": [1, 2]}, ["a", "b"])
        acknowledged, released = (client.partition("train").take("task", ["x"], 1) for _ in range(2))
        if not (pid := os.fork()):
            acknowledged.acknowledge()
            released.release()
            client.close()
            server.close()
            sys.exit()
        say((exit_code(pid), server.address))
        wait_for_test()
        acknowledged.release()
        released.acknowledge()
        say(client.partition("train").get(["a", "b"]))
        wait_for_test()

    program = processes.call(parent)
    code, address = program.hear()
    assert code == 0
    with headrace.connect(address) as client:
        assert_nothing_offered(client.partition("train"))
        program.resume()
        assert program.hear() == {"x": [1, 2]}
        assert take_keys(client.partition("train"), 1) == ["a"]
        assert_nothing_offered(client.partition("train"))


def test_a_forked_child_does_not_hide_a_consumers_death(processes, address, partition):
    def consume():
        with headrace.connect(address).partition("train").take("task", ["x"], 1):
            say(fork(wait_for_test))
            wait_for_test()

    partition.put({"x": [1]}, ["a"])
    consumer = processes.call(consume)
    orphan = psutil.Process(consumer.hear())
    consumer.crash()
    assert take_keys(partition, 1) == ["a"]
    assert orphan.status() != psutil.STATUS_ZOMBIE


def test_a_forked_child_does_not_hide_a_servers_death_or_keep_its_port(processes):
    address = processes.reserve_address()

    def host():
        say(headrace.serve("16M", listen=address).address)
        wait_for_test()
        fork(lambda: (say("forked"), wait_for_test()))
        wait_for_test()

    server = processes.call(host)
    assert server.hear() == address
    with headrace.connect(address) as client:
        taking = in_background(take_keys, client.partition("train"), 1)
        server.resume()
        assert server.hear() == "forked"
        server.crash()
        assert isinstance(taking.exception(PATIENCE), headrace.UnavailableError)
        assert "no answer" not in str(taking.exception())
        with headrace.serve("16M", listen=address), headrace.connect(address) as anew:
            assert anew.partition("train").list() == {}


def test_a_save_in_a_loop_counts_its_batch_as_done_under_this_versions_bytecode(client, partition, tmp_path):
    partition.put(keys=[str(row) for row in range(40)])
    partition.seal()
    batches = (batch for batch in partition.stream("task", [], 1))
    # By then the interpreter has specialised the loop.
    for batch in batches:
        if batch.keys == ["30"]:
            client.save_checkpoint(tmp_path / "inside")
            break
    client.save_checkpoint(tmp_path / "after")
    for name, first in [("inside", "31"), ("after", "30")]:
        client.load_checkpoint(tmp_path / name)
        assert take_keys(partition, 1) == [first]
