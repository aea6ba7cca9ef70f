"""The HTTP server around the metrics."""

import contextlib
import ctypes
import select
import socket
import sys
from urllib.error import HTTPError

import pytest

import headrace
from headrace import _native
from support.census import thread_statuses
from support.child import exit_code, fork, say, wait_for_test
from support.metrics import Page, exporting, fetch, scrape
from support.waiting import PATIENCE, in_threads, wait_until


def dial(endpoint):
    host, port = endpoint.rsplit(":", 1)
    return socket.create_connection((host, int(port)), PATIENCE)


def exchange(endpoint, request):
    with dial(endpoint) as connection:
        connection.sendall(request)
        return connection.makefile("rb").read()


@pytest.mark.parametrize(
    ("request_bytes", "status"),
    [
        (b"GET /metrics?x=1 HTTP/1.0\n\n", b"200"),
        (b"GET /other HTTP/1.1\r\n\r\n", b"404"),
        (b"POST /metrics HTTP/1.1\r\n\r\n", b"400"),
        (b"\xff\x00\r\n\r\n", b"400"),
        (b"\n\n\n", b"400"),
        (b"GET /".ljust(16 << 10, b"x"), b"431"),
    ],
    ids=["query", "path", "method", "binary", "blank", "long"],
)
def test_each_request_gets_its_status(endpoint, request_bytes, status):
    assert exchange(endpoint, request_bytes).split()[1] == status


def test_a_request_may_arrive_in_pieces(endpoint):
    with dial(endpoint) as connection:
        for piece in [b"GE", b"T /metrics HTTP/1.1\r\n", b"Host: here\r\n", b"\r\n"]:
            assert not select.select([connection], [], [], 0.02)[0]
            connection.sendall(piece)
        assert connection.makefile("rb").read().startswith(b"HTTP/1.1 200 OK")


def test_head_has_no_body(endpoint):
    assert exchange(endpoint, b"HEAD /metrics HTTP/1.1\r\n\r\n").endswith(b"Connection: close\r\n\r\n")


def test_idle_connections_hold_up_no_scrape_and_are_limited(endpoint):
    with contextlib.ExitStack() as idle:
        for _ in range(8):
            idle.enter_context(dial(endpoint))
        # Not `scrape`, which would ask again after a refusal.
        assert in_threads(8, lambda _: Page(fetch(endpoint)).value("headrace_unit_up")) == [1] * 8
        # A scrape may give up its place only now, to the last of these.
        crowd = [idle.enter_context(dial(endpoint)) for _ in range(65)]
        assert any(b"too many connections" in it.makefile("rb").read() for it in reversed(crowd))


def test_it_says_when_the_controller_is_gone_and_follows_a_new_one(processes):
    first = headrace.serve("16M", listen=processes.reserve_address())
    with exporting(first.address) as endpoint:
        first.close()
        with pytest.raises(HTTPError, match="503") as refusal:
            fetch(endpoint)
        with refusal.value as response:
            assert first.address in response.read().decode()
        with headrace.serve("16M", listen=first.address):
            assert scrape(endpoint).value("headrace_unit_up") == 1


def test_an_unusable_address_is_named(address, endpoint):
    with pytest.raises(headrace.UnavailableError, match=f"cannot serve metrics on .{endpoint}"):
        _native.Exporter(address, None, endpoint)
    with pytest.raises(ValueError, match="host:port"):
        _native.Exporter(address, None, "9090")


def test_stopping_frees_the_port_and_the_thread(address, processes):
    def new_exporters():
        return {thread for thread, it in thread_statuses().items() if it["Name"] == "headrace-metric"} - earlier

    # Those of this process's other tests may still be ending.
    earlier, endpoint = set(thread_statuses()), processes.reserve_address()
    exporter = _native.Exporter(address, None, endpoint)
    wait_until(new_exporters)
    exporter.stop()
    _native.Exporter(address, None, endpoint).stop()
    wait_until(lambda: not new_exporters())


def test_it_needs_no_gil_and_a_forked_child_cannot_stop_it(address, processes):
    def export():
        exporter = _native.Exporter(address, None, "127.0.0.1:0")
        assert exit_code(fork(exporter.stop)) == 0
        say(exporter.address)
        # A call through `PyDLL` keeps the GIL.
        ctypes.PyDLL(None).read(sys.stdin.fileno(), ctypes.create_string_buffer(1), 1)

    assert scrape(processes.call(export).hear()).value("headrace_unit_up") == 1


def test_a_forked_child_does_not_keep_the_port(address, processes):
    endpoint = processes.reserve_address()

    def export():
        exporter = _native.Exporter(address, None, endpoint)
        fork(lambda: (say(exporter.address), wait_for_test()))
        wait_for_test()

    parent = processes.call(export)
    assert parent.hear() == endpoint
    parent.crash()
    with pytest.raises(ConnectionRefusedError):
        dial(endpoint)
