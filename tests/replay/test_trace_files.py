"""Where a recording goes, and who may read it."""

import json
import stat

import headrace
from support.hosts import call_in, host
from support.processes import run_command
from support.waiting import PATIENCE


def test_a_trace_is_for_its_owner_only(address, trace):
    with headrace.connect(address) as client:
        client.partition("train").put({"x": [1]})
    assert stat.S_IMODE(trace.stat().st_mode) == 0o600


def test_hosts_that_share_a_file_system_each_write_a_file_of_their_own(processes, address, tmp_path, monkeypatch):
    trace = tmp_path / "shared" / "run.trace"

    def record():
        with headrace.connect(address) as client:
            for _ in range(50):
                client.partition("train").put({"x": [b"value"]})

    with monkeypatch.context() as patch:
        patch.setenv("HEADRACE_TRACE", str(trace))
        patch.setenv("HEADRACE_TRANSPORT", "tcp")
        workers = [call_in(processes, host(tmp_path, mounting=trace.parent), record) for _ in range(2)]
    assert [worker.wait(PATIENCE) for worker in workers] == [0, 0]
    report = json.loads(run_command("replay", str(trace), "--duration", "100ms", "--json").stdout)
    assert (report["requests"], report["trace"]["missing_records"]) == (100, 0)
    assert len(list(trace.iterdir())) == 2
