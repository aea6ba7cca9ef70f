"""What `headrace doctor` says of data folders that are whole, torn, damaged and in use."""

import json
import os
import random
import shutil
import threading

import pytest

import headrace
from support.deployments import MIB
from support.processes import run_command
from support.waiting import PATIENCE, in_background, wait_until

KEYS = ["a", "b", "c\x1b[2J"]
CELLS = [random.Random(seed).randbytes(10_000) for seed in range(3)]
LATER = b"from the second run"
CHECKS = ["label", "journal", "segments", "cells"]


class Report:
    def __init__(self, folder):
        finished = run_command("doctor", "--json", str(folder))
        report = json.loads(finished.stdout)
        self.checks = {check["name"]: check for check in report["checks"] if check["name"] in CHECKS}
        self.faults = [name for name, check in self.checks.items() if check["status"] != "ok"]
        assert finished.returncode == any(check["status"] == "broken" for check in self.checks.values())
        self.found = report["data_folder"]
        self.files = [file["path"] for file in self.found["damaged_files"]]
        self.lost = [(row["key"], row["fields"]) for row in self.found["lost_rows"]]

    def __getitem__(self, check):
        return self.checks[check]["detail"]


def contents(folder):
    return {path: path.is_file() and (path.stat().st_mtime_ns, path.read_bytes()) for path in folder.rglob("*")}


def examine(folder):
    before, report = contents(folder), Report(folder)
    assert contents(folder) == before
    return report


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    """Two runs have left a journal file and a segment each."""
    folder = tmp_path_factory.mktemp("original")
    with headrace.serve("16MiB", data_dir=folder) as server, headrace.connect(server.address) as client:
        client.partition("train").put({"x": CELLS}, KEYS)
    with headrace.serve("16MiB", data_dir=folder) as server, headrace.connect(server.address) as client:
        client.partition("train").put({"y": [LATER]}, ["a"])
    return folder


@pytest.fixture
def copy(original, tmp_path):
    return shutil.copytree(original, tmp_path / "copy")


def journals(folder):
    return sorted(folder.glob("controller/*.journal"))


def locate(folder, cell):
    [place] = [(path, at) for path in folder.glob("units/*/*.cells") if (at := path.read_bytes().find(cell)) >= 0]
    return place


def overwrite(path, offset, content=None):
    """With no content, it flips a bit."""
    with path.open("r+b") as file:
        os.pwrite(file.fileno(), content or bytes([os.pread(file.fileno(), 1, offset)[0] ^ 1]), offset)


def synced_length(log):
    return int.from_bytes(log.read_bytes()[64:72], "little")


def test_a_whole_folder_is_described(copy):
    report = examine(copy)
    assert (list(report.checks), report.faults, report.files, report.lost) == (CHECKS, [], [], [])
    assert report.found["partitions"] == {"train": {"rows": 3, "bytes": 30_000 + len(LATER)}}
    assert report.found["deployment"] in (copy / "HEADRACE").read_text()
    assert "torn" not in str(report.checks)


def test_torn_writes_are_no_damage(copy):
    logs = {"journal": journals(copy)[-1], "segments": locate(copy, LATER)[0]}
    for log in logs.values():
        overwrite(log, synced_length(log) + 600, b"the end of a frame")
    report = examine(copy)
    assert (report.faults, report.files) == ([], [])
    for check, log in logs.items():
        assert (
            f'torn last write was never confirmed, and is dropped: at byte {synced_length(log)} of "{log}"'
            in report[check]
        )


def test_each_damaged_journal_file_is_named(copy):
    for journal in journals(copy):
        overwrite(journal, synced_length(journal) - 1)
    report = examine(copy)
    assert (report.faults, report.files) == (["journal"], [*map(str, journals(copy))])
    assert "torn" not in report["journal"]


@pytest.mark.parametrize("lost", [slice(0, 1), slice(1, 2), slice(0, 2)])
def test_a_missing_journal_file_is_named(copy, lost):
    gone = journals(copy)[lost]
    for journal in gone:
        journal.unlink()
    report = examine(copy)
    assert report.faults == ["journal"]
    assert (f'{gone[0]}" is missing' if len(gone) == 1 else "has no journal") in report["journal"]


def test_the_rows_that_it_names_are_those_that_a_server_loses(copy):
    (first, offset), (second, _) = locate(copy, CELLS[2]), locate(copy, LATER)
    overwrite(first, offset + 9_999)
    second.unlink()
    report = examine(copy)
    assert (report.faults, report.files, report.lost) == (["cells"], [str(first)], [("a", ["y"]), (KEYS[2], ["x"])])

    text = run_command("doctor", str(copy)).stdout
    assert 'key "a" of "train" has lost "y"' in text
    assert f'"{first}" is damaged' in text
    assert text.replace("\n", "").isprintable()

    with headrace.serve("16MiB", data_dir=copy) as server, headrace.connect(server.address) as client:
        train = client.partition("train")
        assert train.get(["a", "b"], ["x"]) == {"x": CELLS[:2]}
        with pytest.raises(headrace.CorruptDataError):
            train.get(KEYS[2:])
        assert [row.key for row in train.list_lost()] == [key for key, _ in report.lost]
        train.clear_lost()
    assert examine(copy).faults == []


@pytest.mark.parametrize(
    ("damage", "faults"),
    [
        (lambda path: overwrite(path, 150), ["segments", "cells"]),
        (lambda path: overwrite(path, 0, bytes(4096)), ["cells"]),
        (lambda path: os.truncate(path, 2 * MIB + 100), ["cells"]),
    ],
    ids=["index", "wiped", "cut"],
)
def test_a_damaged_segment_loses_its_rows(copy, damage, faults):
    segment, _ = locate(copy, CELLS[0])
    damage(segment)
    report = examine(copy)
    assert (report.faults, report.files, report.lost) == (faults, [str(segment)], [(key, ["x"]) for key in KEYS])


@pytest.mark.parametrize(
    ("label", "fault", "cause"),
    [
        ("Headrace data folder\nformat 2\n", "label", "install a newer one"),
        ("", "label", "is damaged"),
        (None, "label", "is missing"),
        (f"Headrace data folder\nformat 1\ndeployment {7:016x}\n", "journal", "says deployment 0000000000000007"),
    ],
)
def test_a_bad_label_is_named(copy, label, fault, cause):
    (copy / "HEADRACE").unlink()
    if label is not None:
        (copy / "HEADRACE").write_text(label)
    report = examine(copy)
    assert report.faults[0] == fault
    assert str(copy / "HEADRACE") in report[fault]
    assert cause in report[fault]


def test_a_folder_that_has_lost_all_units_has_lost_all_rows(copy):
    [unit] = (copy / "units").iterdir()
    shutil.rmtree(unit)
    assert examine(copy).lost == [("a", ["x", "y"]), ("b", ["x"]), (KEYS[2], ["x"])]


def test_the_folders_on_hosts_own_disks(processes, tmp_path):
    head, worker = tmp_path / "head", tmp_path / "worker"
    controller = processes.serve("--controller-only", "--data-dir", head)
    unit = processes.serve("--join", controller.address, "--data-dir", worker, "--memory", "16MiB")
    with headrace.connect(controller.address) as client:
        client.partition("train").put({"x": CELLS}, KEYS)
    unit.crash()
    controller.crash()
    report = examine(head)
    assert (report.faults, report.found["units_elsewhere"], report.lost) == ([], [1], [])
    assert "not checked: 3 cells" in report["cells"]

    # As it is once the second cell has been freed.
    segment, offset = locate(worker, CELLS[0])
    overwrite(segment, offset + 3 * 4096, bytes(4096))
    report = examine(worker)
    assert (report.faults, report.found["partitions"]) == ([], None)

    overwrite(segment, offset)
    report = examine(worker)
    assert (report.faults, report.files) == (["cells"], [str(segment)])


def test_a_folder_that_is_in_use(tmp_path):
    is_over = threading.Event()

    def churn(train):
        """Long tags have the journal compacted, and the rows that stay have segments compacted."""
        rounds, cells = 0, [os.urandom(3000) for _ in range(200)]
        while not is_over.is_set():
            rounds += 1
            keys = [f"{rounds}-{row}" for row in range(200)]
            train.put({"x": cells}, keys, tags=[{"text": "x" * 300}] * 200)
            train.clear(
                [key for row, key in enumerate(keys) if row % 8] + [f"{rounds - 9}-{row}" for row in range(200)]
            )

    with headrace.serve("16MiB", data_dir=tmp_path) as server, headrace.connect(server.address) as client:
        churning = in_background(churn, client.partition("train"))
        try:
            wait_until(client.partition("train").count)
            reports = [Report(tmp_path) for _ in range(3)]
        finally:
            is_over.set()
        churning.result(PATIENCE)
    assert [report.checks for report in reports if report.faults] == []
    assert reports[-1].found["partitions"]["train"]["rows"] > 0
