import contextlib
import json
import signal
import subprocess
from xml.etree import ElementTree

import pytest

import headrace
from headrace._codec import list_tags
from headrace._running import run
from support.deployments import MIB, start_cluster, status, used_bytes
from support.metrics import exporting, scrape
from support.processes import COMMAND, run_command
from support.traces import replay, write_azure
from support.waiting import PATIENCE, wait_until


@pytest.fixture
def azure(tmp_path):
    return write_azure(tmp_path / "azure.csv", 200)


def start_replay(processes, *arguments):
    return processes.start(*COMMAND, "replay", *arguments, "--json", stderr=subprocess.PIPE)


def report_of(replaying):
    output, _ = replaying.communicate(timeout=PATIENCE)
    return json.loads(output)


def listing(address):
    """`{partition: {key: tag}}`, more quickly than the command tells it."""
    with headrace.connect(address) as client:
        return run(list_tags(client._native, None, None))


def wait_for_second_copy(address):
    """The warm-up uses only the first copy's partition, so this shows that the clock has started."""
    wait_until(lambda: len(listing(address)) > 1)


@contextlib.contextmanager
def stalling(address):
    """Fills the store, so that puts of over 500 bytes wait. Gives a function that says how many do."""
    with headrace.connect(address) as client, exporting(address) as endpoint:
        filler = client.partition("filler")
        filler.put({"x": [bytes(64 * MIB - 500)]})
        yield lambda: scrape(endpoint).value("headrace_unit_waiting_writers")
        filler.remove()


def test_the_report_counts_what_was_offered_and_moved(azure):
    report = replay(azure, "--copies", 3, "--scale-sizes", 2.5, "--workers", 2, duration="0.5s")
    assert (report["requests"], report["offered"], report["succeeded"]) == (200, 600, 600)
    assert (report["offered_per_second"], report["bytes"]) == (1200, 600 * 2 * 2300)
    assert (report["trace"]["format"], report["trace"]["workers"], report["trace"]["seconds"]) == ("Azure", 2, 199)
    # The last request is not issued before it is due.
    assert report["elapsed_seconds"] >= 0.5
    assert report["achieved_per_second"] == pytest.approx(600 / report["elapsed_seconds"])


def test_an_overload_is_a_finding_and_its_backlog_counts_as_latency(azure):
    report = replay(azure, "--copies", 20, duration="1ms")
    assert (report["kept_up"], report["succeeded"]) == (False, 4000)
    assert "for a window of 1.00ms" in report["failure_reasons"][0]
    assert report["latency_ms"]["max"] >= 1000 * report["elapsed_seconds"] - 1.01


def test_requests_are_issued_while_the_target_stalls(azure, address, processes):
    with stalling(address) as waiting_puts:
        replaying = start_replay(processes, azure, "--duration", "0.5s", "--copies", "2", "--address", address)
        wait_until(lambda: waiting_puts() > 20)
    report = report_of(replaying)
    assert report["succeeded"] == 400
    assert report["backlog_max"] > 20


@pytest.mark.parametrize("transport", ["auto", "tcp"])
def test_a_running_deployment_is_left_as_it_was(trace, processes, monkeypatch, transport):
    monkeypatch.setenv("HEADRACE_TRANSPORT", transport)
    address = start_cluster(processes, 2, "16M")[0].address
    with headrace.connect(address) as client:
        train = client.partition("train")
        train.put({"x": [b"old"]}, keys=["0"])
        train.remove()
        train.put({"x": [b"mine", b"too"]}, keys=["0", "1"])
        train.take("update", ["x"], rows=1).acknowledge()
        before = status(address)["partitions"], len(b"mine" + b"too")
        # Records reach the file in the background.
        wait_until(lambda: trace.read_text().count("\n") == 4)

        assert replay(trace, "--address", address, "--copies", 3)["succeeded"] == 12
        wait_until(lambda: (status(address)["partitions"], used_bytes(address)) == before)
        assert train.get(["0", "1"]) == {"x": [b"mine", b"too"]}


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_stops_the_replay_which_reports_and_cleans_up(azure, address, processes, ending):
    replaying = start_replay(processes, azure, "--duration", "1s", "--copies", "5000", "--address", address)
    wait_for_second_copy(address)
    replaying.send_signal(ending)
    report = report_of(replaying)
    assert (replaying.returncode, report["errors"], report["kept_up"]) == (1, 0, False)
    assert "stopped early" in report["failure_reasons"][0]
    assert status(address)["partitions"] == {}
    wait_until(lambda: used_bytes(address) == 0)


@pytest.mark.parametrize(("value", "cause"), [(b"tampered", "other bytes"), (b"short", "5 bytes where 8")])
def test_a_read_of_other_bytes_is_an_error(address, tmp_path, processes, value, cause):
    call = {"headrace_trace": 1, "deployment": 0, "worker": 0, "duration_us": 0, "partition": "train"}
    # The gets cannot begin before the second put has found room.
    steps = [("put", [0], [8]), ("put", [1], [1000]), *[("get", [0, 1], [8, 1000])] * 28]
    with (tmp_path / "trace").open("w") as file:
        for at, (operation, ids, sizes) in enumerate(steps):
            call.update(operation=operation, number=at, start_us=at, ids=ids)
            print(json.dumps({**call, "columns": [{"field": "\x1b[2J", "bytes": sizes}]}), file=file)
    with stalling(address), headrace.connect(address) as client:
        replaying = start_replay(processes, tmp_path / "trace", "--duration", "50ms", "--address", address)
        listed = wait_until(lambda: [name for name, rows in listing(address).items() if "0" in rows])
        client.partition(listed[0]).put({"\x1b[2J": [value]}, keys=["0"])
    report = report_of(replaying)
    assert (replaying.returncode, report["errors"], report["succeeded"]) == (1, 28, 2)
    assert report["first_errors"][0].startswith(f'get: field "\\u{{1b}}[2J": read {cause}')


def test_a_lost_server_ends_the_replay(azure, processes):
    server = processes.serve("--memory", "16M")
    replaying = start_replay(processes, azure, "--duration", "100s", "--copies", "2", "--address", server.address)
    wait_for_second_copy(server.address)
    server.crash()
    report = report_of(replaying)
    assert (replaying.returncode, report["failure_reasons"][0]) == (1, "the run stopped early: a server was lost")
    assert server.address in report["first_errors"][0]


def test_a_sweep_is_drawn_with_the_name_of_the_trace_as_text(tmp_path):
    trace, picture = write_azure(tmp_path / "<b>&é\x1b[2J.csv", 20), tmp_path / "out.svg"
    options = ["--sweep", "--sweep-steps", "3", "--sweep-output", picture]
    report = replay(trace, *options, duration="200ms")
    rates = [run["offered_per_second"] for run in report["runs"]]
    assert (report["requests"], len(set(rates)), rates) == (20, 3, sorted(rates))
    kept_up = [run["achieved_per_second"] for run in report["runs"] if run["kept_up"]]
    assert report["best_per_second"] == (kept_up[-1] if kept_up else None)

    texts = [text.text.strip() for text in ElementTree.parse(picture).iterfind(".//{*}text")]
    assert {"<b>&é\\u{1b}[2J.csv", "offered requests/s", "achieved requests/s"} <= set(texts)
    printed = run_command("replay", trace, "--duration", "50ms", *options).stdout
    assert printed.startswith("trace     <b>&é\\u{1b}[2J.csv: Azure, 20 requests")


def test_the_text_report_has_the_rates_and_the_latencies(azure):
    printed = run_command("replay", azure, "--duration", "100ms").stdout
    for expected in ["offered   2000.0 requests/s", "achieved", "errors    0", "kept up", "scheduled to finished"]:
        assert expected in printed


@pytest.mark.parametrize(
    ("options", "code", "cause"),
    [
        (["--duration", "soon"], 2, "like 10s"),
        (["--duration", "0s"], 2, "between 1ms"),
        (["--scale-sizes", "nan"], 2, "above 0"),
        (["--copies", "0"], 2, "--copies"),
        (["--sweep", "--sweep-steps", "1"], 2, "--sweep-steps"),
        (["--sweep", "--sweep-output", "absent/out.svg"], 1, "folder does not exist"),
        (["--scale-sizes", "1e30", "--memory", "16M"], 1, "the largest storage unit holds 16.0 MiB"),
        (["absent.trace"], 1, "only Headrace's recordings"),
    ],
)
def test_what_cannot_be_replayed_is_refused_with_its_cause(azure, options, code, cause):
    finished = run_command("replay", azure, *options, "--json")
    assert (finished.returncode, finished.stdout) == (code, "")
    assert cause in finished.stderr


def test_a_bad_row_is_named_by_its_file_and_line(azure):
    azure.write_text(azure.read_text() + "2024-03-02 00:00,many,1\n")
    finished = run_command("replay", azure)
    assert finished.stderr == f'headrace: "{azure}": line 202: ContextTokens "many" is not a number\n'


def test_a_trace_that_cannot_be_spread_over_the_duration_gets_a_warning(tmp_path):
    (tmp_path / "burst.jsonl").write_text('{"timestamp": 0, "input_length": 1, "output_length": 1}\n' * 3)
    finished = run_command("replay", tmp_path / "burst.jsonl", "--json")
    assert json.loads(finished.stdout)["succeeded"] == 3
    assert "they are issued at once" in finished.stderr
