import json
import os
import subprocess

import pytest

from support.processes import COMMAND, run_command
from support.waiting import PATIENCE


def doctor(*arguments, ulimit="-c 0"):
    """The checks by name."""
    command = ["sh", "-c", f'ulimit {ulimit} && exec "$@"', "sh", *COMMAND, "doctor", "--json", *map(str, arguments)]
    finished = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE)
    report = json.loads(finished.stdout)
    is_healthy = all(check["status"] != "broken" for check in report["checks"])
    assert (report["ok"], finished.returncode) == (is_healthy, 0 if is_healthy else 1)
    assert all((check["remedy"] is None) == (check["status"] == "ok") for check in report["checks"])
    return {check["name"]: check for check in report["checks"]}


def broken(checks):
    return [name for name, check in checks.items() if check["status"] == "broken"]


def test_a_sound_host_passes_and_nothing_is_left_behind(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.setenv("HEADRACE_TRACE", str(tmp_path / "run.trace"))
    checks = doctor(tmp_path)
    assert broken(checks) == []
    assert [checks[name]["status"] for name in ["installation", "token", "shared memory"]] == ["ok"] * 3
    assert list(tmp_path.iterdir()) == []


def test_slower_paths_are_warnings(tmp_path, monkeypatch):
    monkeypatch.setenv("HEADRACE_IO", "threads,buffered")
    monkeypatch.setenv("HEADRACE_TRANSPORT", "tcp")
    checks = doctor(tmp_path, ulimit="-n 256")
    assert [checks[name]["status"] for name in ["io_uring", "direct I/O", "shared memory", "open files"]] == [
        "warning"
    ] * 4
    assert "256" in checks["open files"]["detail"]


@pytest.mark.skipif(not os.access("/dev/shm", os.W_OK), reason="there is no folder in memory")
def test_a_folder_in_memory_is_no_place_to_spill():
    assert "is in memory" in doctor("/dev/shm")["direct I/O"]["detail"]


def test_a_missing_folder_is_broken_and_its_name_stays_text(tmp_path):
    folder = tmp_path / "no\x1b[2J\nsuch"
    assert broken(doctor(folder)) == ["direct I/O"]
    finished = run_command("doctor", str(folder))
    assert finished.stdout.replace("\n", "").isprintable()
    assert "To mend it, name a folder" in finished.stdout
    assert "these checks failed: direct I/O" in finished.stderr


def test_a_limit_on_file_size_breaks_shared_memory():
    checks = doctor(ulimit="-f 100")
    assert {"shared memory", "memory"} <= set(broken(checks))
    assert "ulimit -f" in checks["memory"]["remedy"]


def test_a_bad_variable_is_not_blamed_on_the_host(monkeypatch):
    monkeypatch.setenv("TQ_PERF_LOG_FLUSH_INTERVAL", "5m")
    checks = doctor()
    assert "TQ_PERF_LOG_FLUSH_INTERVAL" in checks["shared memory"]["detail"]
    assert {checks[name]["remedy"] for name in broken(checks)} == {"correct or unset that variable"}


def test_a_token_that_others_can_read(tmp_path, monkeypatch):
    token = tmp_path / "headrace" / "token"
    token.parent.mkdir()
    token.write_text("open-sesame")
    token.chmod(0o644)
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    checks = doctor()
    assert broken(checks) == ["token"]
    assert "sesame" not in str(checks)
