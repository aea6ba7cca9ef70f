"""`headrace io-bench` and `headrace io-tune`."""

import contextlib
import json
import os
import pty
import re
import subprocess

import psutil
import pytest

from headrace.swap import aio_handle
from support.census import descriptors
from support.processes import COMMAND, run_command
from support.waiting import wait_until


def files_in_use(process, folder):
    """The paths by which the nameless files of a child can be reached."""
    # A new file is open twice for a moment, and the later descriptor is the one that stays.
    links = {name: link for link, name in descriptors(process.pid).items()}
    return [link for name, link in links.items() if re.fullmatch(rf"{re.escape(str(folder))}/.* \(deleted\)", name)]


@pytest.mark.parametrize(("operation", "flags"), [("Write", []), ("Read", ["--read"])])
def test_the_lines_of_ds_io_are_printed_for_its_flags(fallback, tmp_path, operation, flags):
    flags = [*flags, "--io_size", "1025K", "--multi_process", "3", "--block_size", "64K", "--queue_depth", "4"]
    flags += ["--io_parallel", "2", "--loops", "2", "--warmup_loops", "1", "--single_submit", "--sequential_requests"]
    result = run_command("io-bench", "--folder", tmp_path, "--validate", "--different_file_each_iteration", *flags)
    lines = (f"{it} {operation} Latency = (.+) sec\n{it} {operation} Speed = (.+) GB/sec\n" for it in ["Task", "E2E"])
    task_time, task_speed, time, speed = map(float, re.fullmatch("".join(lines), result.stdout).groups())
    assert 0 < task_time <= time
    assert [task_time * task_speed, time * speed] == pytest.approx([3 * 2 * 1025 / 2**20] * 2)
    assert ("io_uring: turned off" in result.stderr) == ("threads" in fallback)
    assert (result.returncode, list(tmp_path.iterdir())) == (0, [])


def test_the_json_report_counts_every_folder_and_timed_loop(tmp_path):
    flags = ["--io-size", "100001", "--read", "--unpinned", "--validate", "--include-warmup-time", "--json"]
    result = run_command("io-bench", "--folder_to_device_mapping", f"{tmp_path}:0", f"{tmp_path}:1", *flags)
    report = json.loads(result.stdout)
    assert (report["operation"], report["workers"], report["bytes"]) == ("read", 2, 2 * 4 * 100_001)


@pytest.mark.parametrize("flags", [[], ["--read"]], ids=["write", "read"])
def test_damage_fails_validation(processes, tmp_path, flags):
    flags = [*flags, "--folder", tmp_path, "--io-size", "1M", "--loops", "1000000", "--validate"]
    bench = processes.start(*COMMAND, "io-bench", *flags, stderr=subprocess.PIPE)
    with wait_until(lambda: files_in_use(bench, tmp_path))[0].open("r+b", buffering=0) as file:
        wait_until(lambda: os.pwrite(file.fileno(), b"damage", 4096) and bench.poll() is not None)
    assert (bench.returncode, bench.stdout.read()) == (1, b"")
    assert b"validation failed" in bench.stderr.read()


def test_a_killed_run_leaves_no_files(processes, tmp_path):
    flags = ["--folder", tmp_path, "--io-size", "1M", "--loops", "1000000", "--multi-process", "2"]
    bench = processes.start(*COMMAND, "io-bench", *flags)
    wait_until(lambda: len(files_in_use(bench, tmp_path)) == 2)
    bench.crash()
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--io-size", "0"], "at least one byte"),
        (["--io-size", "lots"], '"lots" is not a size'),
        (["--io-size", str(psutil.virtual_memory().total + 1)], "do not fit"),
        (["--io-size", "1M", "--queue-depth", "0"], "queue depth must be from 1"),
    ],
)
def test_bad_flags_are_refused(tmp_path, flags, message):
    result = run_command("io-bench", "--folder", tmp_path, *flags)
    assert result.returncode != 0
    assert message in result.stderr


def test_a_missing_folder_is_named(tmp_path):
    result = run_command("io-tune", "--nvme-dir", tmp_path / "no\x1bne", "--io-size", "1M")
    assert result.returncode == 1
    assert 'no\\u{1b}ne": No such file' in result.stderr


def test_the_tuner_prints_the_best_finalist_as_the_keywords_of_a_handle(tmp_path):
    sweep = tmp_path / "sweep.json"
    sweep.write_text('{"block_size": ["4K", 262144], "queue_depth": [2], "io_parallel": [1], "single_submit": [true]}')
    result = run_command("io-tune", "--nvme_dir", tmp_path, "--io_size", "1M", "--sweep_config", sweep, "--verbose")
    configuration = json.loads(result.stdout)
    handle = aio_handle(**configuration["aio"])
    assert (handle.get_queue_depth(), handle.get_single_submit(), handle.get_intra_op_parallelism()) == (2, True, 1)

    measured = re.findall(r"^read = (.+), write = (.+) (\{.*)$", result.stderr, re.MULTILINE)
    scores = {point: float(read) + float(write) for read, write, point in measured}
    assert (len(measured), len(scores)) == (4 + 3 * 4, 4)
    [score] = [score for point, score in scores.items() if json.loads(point) == configuration]
    assert score == pytest.approx(max(scores.values()), abs=0.021)
    assert "Best performance (GB/sec): read = " in result.stderr
    assert list(tmp_path.iterdir()) == [sweep]


def test_the_tuner_shows_its_progress_on_a_terminal_and_not_on_stdout(processes, tmp_path, monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    screen, terminal = pty.openpty()
    with open(screen, "rb", buffering=0) as screen, open(terminal, "wb") as terminal:
        flags = ["--nvme-dir", tmp_path, "--io-size", "64K", "--no-write", "--json"]
        tuner = processes.start(*COMMAND, "io-tune", *flags, stderr=terminal)
        terminal.close()
        shown = b""
        # The end of a terminal's output is an error.
        with contextlib.suppress(OSError):
            while chunk := screen.read(4096):
                shown += chunk
    assert b"/76 measurements" in shown
    assert list(json.loads(tuner.read_line())) == ["aio"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[1]", "expected a JSON object"),
        ('{"threads": [1]}', 'cannot sweep "threads"'),
        ('{"queue_depth": []}', "a list of one value or more"),
        ('{"single_submit": ["false"]}', "must be true or false"),
        ('{"io_parallel": [0]}', "threads must be from 1"),
        (json.dumps({"queue_depth": list(range(1, 2000))}), "over 10000 combinations"),
    ],
    ids=lambda value: value[:24],
)
def test_a_bad_sweep_is_refused(tmp_path, text, message):
    (tmp_path / "sweep.json").write_text(text)
    result = run_command("io-tune", "--nvme-dir", tmp_path, "--sweep-config", tmp_path / "sweep.json")
    assert (result.returncode, result.stdout) == (1, "")
    assert message in result.stderr
