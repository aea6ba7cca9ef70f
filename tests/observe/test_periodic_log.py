import re
import select
import subprocess
from collections import Counter

import pytest

import headrace
from support.processes import run_command
from support.waiting import PATIENCE

VARIABLE = "TQ_PERF_LOG_FLUSH_INTERVAL"
ENTRY = re.compile(r"(\w+) ok=(\d+) failed=(\d+) rate=[\d.]+/s mean=[\d.]+ms")


def test_each_request_is_logged_once_with_failures_apart(processes, monkeypatch):
    monkeypatch.setenv(VARIABLE, "0.05")
    server = processes.serve("--memory", "16M", stderr=subprocess.PIPE)
    succeeded, failed = Counter(), Counter()

    def read_until(operation, count):
        while succeeded[operation] < count:
            assert select.select([server.stderr], [], [], PATIENCE)[0]
            for name, ok, failures in ENTRY.findall(server.stderr.readline().decode()):
                succeeded[name] += int(ok)
                failed[name] += int(failures)

    with headrace.connect(server.address) as client:
        train = client.partition("train")
        for count in [1, 2, 3]:
            with pytest.raises(headrace.NotFoundError):
                train.get(["absent"])
            train.put({"x": [count]})
            read_until("NOTIFY_DATA_UPDATE", count)
    read_until("PUT_DATA", 3)
    assert (+succeeded, +failed) == ({"NOTIFY_DATA_UPDATE": 3, "PUT_DATA": 3}, {"KV_RETRIEVE_META": 3})


@pytest.mark.parametrize("period", ["often", "-1", "nan"])
def test_a_period_that_is_no_time_is_refused(monkeypatch, period):
    monkeypatch.setenv(VARIABLE, period)
    finished = run_command("serve", "--listen", "127.0.0.1:0")
    assert finished.returncode == 1
    assert f'{VARIABLE} must be a number of seconds, not "{period}"' in finished.stderr
