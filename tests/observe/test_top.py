"""What `headrace top` prints, to a pipe and to a terminal."""

import json
import os
import signal
import termios
import threading

import pytest

import headrace
from observe.terminal import Terminal
from support.deployments import wait_for_takes
from support.processes import run_command
from support.waiting import PATIENCE, in_background, wait_until
from support.watching import top, watch

HOSTILE = "a\x1b[2J\x07\r\nb\x7f\x9b31m\u202ec"


def test_a_pipe_gets_one_plain_report(address, train):
    train.put({"x": [bytes(1024) for _ in range(3)]})
    # With a whole batch left, the task would count as stuck if the command were slow to start.
    with train.take("update", ["x"], 2):
        lines = watch("top", address, "--interval", "0.05").splitlines()
    words = [line.split() for line in lines]
    assert lines[2].startswith("No bottleneck")
    assert ["train", "update", "0", "1", "2", "0%", "0", "0"] in words
    assert ["train", "open", "3", "0", "1", "3.0", "KiB", "0"] in words


def test_a_deployment_without_storage_says_so(processes):
    controller = processes.serve("--controller-only")
    assert "has no storage unit" in watch("top", controller.address, "--interval", "0.05")


def test_rates_are_the_growth_over_the_window(address, train):
    stop = threading.Event()

    def work():
        while not stop.wait(0.002):
            train.put({"x": [b"1" * 1024] * 4})
            train.take("update", ["x"], 4).acknowledge()

    def watch_some_work():
        """On a busy host, a window may pass without any."""
        report = top(address, 0.5)
        has_work = report["operations"].keys() >= {"NOTIFY_DATA_UPDATE", "ACKNOWLEDGE"}
        return has_work and report["units"][0]["written_bytes_per_second"] and report

    train.set_lifetime(tasks=["update"])
    working = in_background(work)
    try:
        report = wait_until(watch_some_work)
    finally:
        stop.set()
    working.result(PATIENCE)
    seconds, books = report["window_seconds"], report["partitions"]["train"]
    puts = report["operations"]["NOTIFY_DATA_UPDATE"]["succeeded_per_second"] * seconds
    assert puts > 0
    # A put is counted a moment after its rows.
    assert books["new_rows_per_second"] * seconds == pytest.approx(4 * puts, abs=4.01)
    assert books["tasks"]["update"]["rows_per_second"] * seconds == pytest.approx(4 * puts, abs=4.01)
    assert report["units"][0]["written_bytes_per_second"] > 0


def test_names_cannot_steer_the_terminal(address, connect):
    partition = connect().partition(HOSTILE)
    partition.put({"x": [1]})
    in_background(partition.take, HOSTILE, [HOSTILE], 1, timeout=PATIENCE)
    wait_for_takes(address, 1)
    text, as_json = (watch("top", address, "--interval", "0.05", form) for form in ["--once", "--json"])
    assert "Bottleneck" in text
    assert (text + as_json).replace("\n", "").isprintable()
    assert not any(line.startswith("b") for line in text.split("\n"))
    assert json.loads(as_json)["bottleneck"]["field"] == HOSTILE


@pytest.mark.parametrize("ending", [b"q", b"\x03", signal.SIGTERM], ids=["q", "ctrl-c", "sigterm"])
def test_the_live_view_follows_and_gives_the_terminal_back(address, train, ending):
    with Terminal(address) as terminal:
        terminal.expect(b"q quits")
        assert termios.tcgetattr(terminal.device) != terminal.modes
        train.put({"x": [1]})
        terminal.expect(b"train")
        if isinstance(ending, bytes):
            os.write(terminal.keyboard, ending)
        else:
            terminal.process.send_signal(ending)
        terminal.expect(b"\x1b[?1049l")
        assert terminal.process.wait(PATIENCE) == 0
        assert termios.tcgetattr(terminal.device) == terminal.modes


def test_the_live_view_scrolls(address, connect):
    client = connect()
    for step in range(30):
        client.partition(f"step-{step:02}").put({"x": [1]})
    with Terminal(address) as terminal:
        assert b"step-29" not in terminal.expect(b"arrows scroll")
        os.write(terminal.keyboard, b" ")
        terminal.expect(b"step-29")


def test_the_live_view_outlasts_its_controller(processes):
    with headrace.serve("16M", listen=processes.reserve_address()) as server, Terminal(server.address) as terminal:
        terminal.expect(b"No bottleneck")
        server.close()
        terminal.expect(b"again")
        with headrace.serve("32M", listen=server.address):
            terminal.expect(b"32.0 MiB")


def test_bad_arguments_are_named(processes):
    address = processes.reserve_address()
    for arguments, code, cause in [([], 1, address), (["--interval", "0"], 2, "from 0.05 to 3600")]:
        finished = run_command("top", address, "--json", *arguments)
        assert (finished.returncode, finished.stdout) == (code, "")
        assert cause in finished.stderr
