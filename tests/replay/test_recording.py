import asyncio
import contextlib
import os
import random
import resource
import signal
import sys
from pathlib import Path

import pytest

import headrace
import transfer_queue as tq
from support.batches import batch, fetch
from support.child import exit_code, fork, say
from support.deployments import MIB, deploy
from support.traces import counts, records, replay
from support.waiting import PATIENCE, wait_until

KEYS = "abcdefghijkl"


def exercise(address, name="train", rounds=1):
    """Makes two calls a round."""
    with headrace.connect(address) as client:
        for number in range(rounds):
            client.partition(name).put({"x": [b"abc"]}, keys=[str(number)])
            assert client.partition(name).get([str(number)]) == {"x": [b"abc"]}


def test_a_trace_has_each_call_with_its_rows_and_sizes(address, trace):
    with headrace.connect(address) as client:
        train = client.partition("train")
        train.put({"x": [b"1", b"22"]}, keys=["a", "b"])
        with train.take("update", ["x"], rows=2) as taken:
            taken.put({"y": [b"333", b""]})
        asyncio.run(train.get_async(["b"], ["x"]))
        with pytest.raises(headrace.DeadlineError):
            train.take("update", ["x"], rows=1, timeout=0)
        train.clear(["a"])

    put, take, addition, get, failure, clear = calls = records(trace)
    assert [call["operation"] for call in calls] == ["put", "take", "put", "get", "take", "clear"]
    assert [call["number"] for call in calls] == list(range(6))
    assert put["ids"] == take["ids"] == addition["ids"] == [0, 1]
    assert put["columns"] == take["columns"] == [{"field": "x", "bytes": [1, 2]}]
    assert (addition["columns"], get["columns"]) == ([{"field": "y", "bytes": [3, 0]}], [{"field": "x", "bytes": [2]}])
    assert clear["keys"] + get["keys"] == put["keys"]
    assert (take["task"], failure["error"]) == ("update", "Deadline")

    before = trace.read_bytes()
    report = replay(trace)
    assert (report["requests"], report["bytes"]) == (6, 3 + 3 + 3 + 2)
    assert counts(report) == {"put": 2, "take": 1, "get": 1, "query": 1, "clear": 1}
    assert trace.read_bytes() == before


def test_a_trace_has_no_values_keys_tags_groups_or_filters(trace):
    for _ in range(2):
        with deploy(units=1, memory=16 * MIB) as address, headrace.connect(address) as client:
            train = client.partition("train")
            train.put({"x": ["secret value"]}, keys=["secret key"], tags=[{"secret": "secret"}], groups=["secret"])
            train.take("update", ["x"], rows=1, where={"secret": "secret"}, order_by="secret").acknowledge()
            with pytest.raises(headrace.NotFoundError, match="secret"):
                train.get(["secret absence"])
            train.clear(groups=["secret"])
    assert "secret" not in trace.read_text()
    # So nobody can find a key by digesting guesses.
    first, second = (call["keys"] for call in records(trace) if call["operation"] == "put")
    assert first != second
    assert replay(trace)["requests"] == 8


def test_the_calls_of_transfer_queue_are_recorded_and_replayed(address, trace, monkeypatch):
    monkeypatch.setenv("HEADRACE_ADDRESS", address)
    tq.init({"controller": {"polling_mode": True}})
    try:
        client = tq.get_client()
        meta = client.put(batch(x=[0, 1, 2, 3]), partition_id="train")
        assert [fetch(client, 3), fetch(client, 3)] == [[0, 1, 2], []]
        meta.update_custom_meta([{"score": 1}] * 4)
        client.set_custom_meta(meta)
        client.put(batch(x=[7]), client.get_meta(["x"], 1, "train", mode="insert"))
        client.get_consumption_status("update", "train")
        client.reset_consumption("train", "update")
        assert fetch(client, 5) == [0, 1, 2, 3, 7]
        client.clear_partition("train")
        tq.kv_batch_put(["a", "b"], "train", batch(x=[1, 2]), [{"step": 1}] * 2)
        assert list(tq.kv_list()["train"]) == ["a", "b"]
        assert tq.kv_batch_get(["b"], "train")["x"].tolist() == [2]
        tq.kv_clear(["a", "b"], "train")
    finally:
        tq.close()
    operations = {call["operation"] for call in records(trace)}
    assert operations >= {"put", "fetch", "get", "retag", "describe", "survey", "reset", "drop", "list", "clear"}
    report = replay(trace)
    assert (report["requests"], report["trace"]["filled_in_puts"]) == (len(records(trace)), 0)
    assert report["bytes"] == 8 * (4 + 3 + 1 + 5 + 2 + 1)


@pytest.mark.parametrize("ending", ["", "/"], ids=["file", "folder"])
def test_forked_children_share_a_setting_and_lose_nothing_when_killed(
    address, tmp_path, processes, monkeypatch, ending
):
    monkeypatch.setenv("HEADRACE_TRACE", f"{tmp_path}/new/run{ending}")

    def run():
        client = headrace.connect(address)
        client.partition("train").put({"x": [b"parent"]}, keys=["shared"])

        def work():
            for number in range(25):
                keys = [f"{os.getpid()} {number} {row}" for row in range(200)]
                client.partition("train").put({"x": [b"child"] * 200}, keys=keys)
                client.partition("train").get(["shared", *keys])
            os.kill(os.getpid(), signal.SIGKILL)

        return [exit_code(child) for child in [fork(work) for _ in range(4)]]

    parent = processes.call(run)
    # Its own record may reach the file as late as its exit.
    assert (parent.hear(), parent.wait(PATIENCE)) == ([-signal.SIGKILL] * 4, 0)
    report = replay(tmp_path / "new" / "run")
    assert (report["requests"], report["trace"]["workers"]) == (201, 5)
    assert [report["trace"][flaw] for flaw in ("torn_records", "missing_records", "filled_in_puts")] == [0, 0, 0]


def test_the_files_of_hosts_whose_clocks_differ_are_replayed_together(address, tmp_path, monkeypatch):
    for host, act in [("a", lambda it: it.put({"x": [b"abc"]}, keys=["k"])), ("b", lambda it: it.get(["k"]))]:
        monkeypatch.setenv("HEADRACE_TRACE", str(tmp_path / host))
        with headrace.connect(address) as client:
            act(client.partition("train"))
    assert replay(tmp_path / "b", tmp_path / "a")["trace"]["filled_in_puts"] == 0

    (tmp_path / "b").write_text((tmp_path / "b").read_text().replace('"start_us":', '"start_us":1,"true_start_us":'))
    report = replay(tmp_path / "b", tmp_path / "a")
    assert (report["requests"], report["trace"]["filled_in_puts"]) == (2, 1)


@pytest.mark.parametrize(
    ("prepare", "cause"),
    [
        (lambda path: path.symlink_to(path), "symbolic links"),
        (os.mkfifo, "not a regular file"),
        (lambda path: path.write_text("notes"), "something other than a trace"),
    ],
)
def test_a_trace_that_cannot_be_opened_costs_one_warning(address, trace, capfd, prepare, cause):
    prepare(trace)
    exercise(address, rounds=2)
    (warning,) = capfd.readouterr().err.splitlines()
    assert str(trace) in warning
    assert cause in warning
    assert not trace.is_file() or trace.read_text() == "notes"


def test_a_trace_that_runs_out_of_room_is_still_good(address, trace, processes):
    def run():
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))
        os.dup2((pipe := os.pipe())[1], 2)
        client = headrace.connect(address)
        for number in range(20):
            client.partition("train").put({"x": [b"abc"]}, keys=[str(number)])
        say(len(client.partition("train").list()))
        return os.read(pipe[0], 4096).decode()

    child = processes.call(run)
    assert child.hear() == 20
    assert child.hear().count("cannot record") == 1
    whole, is_torn = trace.read_text().count("\n"), not trace.read_text().endswith("\n")
    exercise(address, "later")
    report = replay(trace)
    assert (report["requests"], report["trace"]["torn_records"]) == (whole + 2, is_torn)


@pytest.mark.parametrize("seed", range(3))
def test_any_run_replays_without_errors_at_any_speed_and_with_records_lost(address, trace, seed):
    dice = random.Random(seed)

    def some(items, most):
        return dice.sample(items, dice.randint(1, most))

    def call(table, keys, fields):
        columns = {field: dice.choices([b"", bytes(5), bytes(3000)], k=len(keys)) for field in fields}
        cut = {fields[0]: [slice(dice.randrange(-9, 9), dice.choice([None, 2000])) for _ in keys]}
        match dice.randrange(70):
            case roll if roll < 15:
                table.put(columns, keys=keys, tags=[{"rank": dice.randrange(4)} for _ in keys])
            case roll if roll < 21:
                table.get(dice.choices(list(table.list()) or keys, k=3))
            case roll if roll < 34:
                taken = table.take(dice.choice("tu"), fields, rows=len(keys), order_by="rank", timeout=0)
                dice.choice([taken.acknowledge, taken.release, lambda: taken.put(columns), taken.clear])()
            case roll if roll < 37:
                table.clear(keys)
            case 37:
                table.clear(where={"rank": 0})
            case 38:
                table.set_lifetime(tasks=["t"])
            case 39:
                table.remove()
            case roll if roll < 49:
                table.append(columns, keys, finish=dice.random() < 0.3)
            case roll if roll < 55:
                table.link(keys, fields, to=dice.choice(KEYS), partition=dice.choice("pq"))
            case roll if roll < 62:
                table.get(keys, fields[:1], unfinished=True, slices=dice.choice([None, cut]))
            case roll if roll < 64:
                table.take("v", fields, rows=len(keys), slices=cut, timeout=0).release([0])
            case roll if roll < 68:
                table.clear(keys, fields=fields)
            case 68:
                table.clear(where={"rank": 1}, fields=fields)
            case _:
                table.set_limit(rows=dice.choice([None, len(KEYS)]))

    with contextlib.ExitStack() as stack:
        clients = [stack.enter_context(headrace.connect(address)) for _ in range(3)]
        for _ in range(1750):
            with contextlib.suppress(headrace.NotFoundError, headrace.DeadlineError, headrace.InvalidInputError):
                call(dice.choice(clients).partition(dice.choice("pq")), some(KEYS, 3), some("xyz", 2))

    whole = replay(trace, "--copies", 2, "--scale-sizes", 1.3, duration="1ms")
    assert (whole["succeeded"], whole["trace"]["filled_in_puts"]) == (2 * len(records(trace)), 0)
    assert counts(whole)["take"] > 50
    assert min(counts(whole)["append"], counts(whole)["link"]) > 10
    trace.write_text("".join(line for line in trace.read_text().splitlines(True) if dice.random() < 0.7))
    damaged = replay(trace, "--per-worker-clock", duration="1ms")
    assert min(damaged["trace"]["filled_in_puts"], damaged["trace"]["missing_records"]) > 0


def test_a_trace_of_format_version_1_still_replays():
    report = replay(Path(__file__).with_name("version1") / "everything.trace")
    assert (report["requests"], report["trace"]["workers"], report["trace"]["filled_in_puts"]) == (21, 2, 0)
    assert counts(report) == {"put": 4, "get": 2, "take": 2, "clear": 3, "query": 10}
    assert report["bytes"] == (6 + 3 + 3 + 8) + (64 + 64)


def test_lines_reach_the_file_while_a_process_idles_and_when_it_exits(address, trace, processes):
    def work():
        sys.train = headrace.connect(address).partition("train")
        sys.train.put({"x": [1]})
        wait_until(lambda: trace.stat().st_size)
        sys.train.seal()

    assert processes.call(work).wait() == 0
    assert [call["operation"] for call in records(trace)] == ["put", "seal"]
