import socket

import pytest

import headrace
from support.metrics import scrape


def test_an_embedded_server_exports_until_it_is_closed(processes):
    with headrace.serve("1M", metrics=processes.reserve_address(), token="a secret of its own") as server:
        headrace.connect(server.address, token="a secret of its own").partition("train").put({"x": [1, 2]})
        assert scrape(server.metrics_address).value("tq_partition_samples_total", partition_id="train") == 2
    with pytest.raises(OSError, match="refused"):
        scrape(server.metrics_address)


def test_the_command_says_where_it_exports(processes):
    server = processes.serve("--memory", "1M", "--metrics", "127.0.0.1:0")
    assert scrape(server.read_line().removeprefix("metrics on ")).value("tq_partitions_total") == 0


def test_a_taken_port_is_named():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = f"127.0.0.1:{taken.getsockname()[1]}"
        with pytest.raises(headrace.UnavailableError, match=address):
            headrace.serve("1M", metrics=address)
