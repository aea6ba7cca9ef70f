import os

import pytest

import headrace
from support.child import fork, say, wait_for_test
from support.processes import run_command
from support.rows import numbered
from support.spilling import are_intact, fill, segments
from support.waiting import in_threads, wait_until


def test_a_driver_killed_while_spilling_leaves_nothing_after_the_next_start(engine, processes, folder):
    def spill_for_ever():
        train = headrace.connect(headrace.serve("4M", spill_dir=folder).address).partition("train")
        # A child that outlives it must not keep its files alive. It lets go of them when it first runs.
        fork(lambda: (say("started"), wait_for_test()))
        while True:
            train.put({"x": [bytes(1 << 20)]})

    driver = processes.call(spill_for_ever)
    assert driver.hear() == "started"
    wait_until(lambda: segments(folder))
    driver.crash()
    assert segments(folder)
    headrace.serve("4M", spill_dir=folder).close()
    assert os.listdir(folder) == []


def test_a_live_servers_files_are_left_alone(server, partition, embed, folder):
    fill(partition, numbered(80), 100_000)
    _, neighbour = embed()
    fill(neighbour, numbered(80), 100_001)
    in_threads(8, lambda _: headrace.serve("1M", spill_dir=folder).close())
    assert are_intact(partition, numbered(80), 100_000)
    assert are_intact(neighbour, numbered(80), 100_001)
    assert len(os.listdir(folder)) == 2


def test_other_files_in_the_folder_are_left_alone(folder, tmp_path):
    (tmp_path / "precious").mkdir()
    (tmp_path / "precious" / "file").touch()
    (folder / "headrace-notes").mkdir(parents=True)
    (folder / "headrace-0123456789abcdef").symlink_to(tmp_path / "precious")
    headrace.serve("1M", spill_dir=folder).close()
    assert len(os.listdir(folder)) == 2
    assert os.listdir(tmp_path / "precious") == ["file"]


def test_a_server_that_is_stopped_removes_its_files(server, partition, folder):
    fill(partition, numbered(80), 100_000)
    server.terminate()
    assert server.wait() == 0
    assert os.listdir(folder) == []


def test_a_program_that_ends_without_closing_removes_its_files(processes, folder):
    def spill():
        train = headrace.connect(headrace.serve("1M", spill_dir=folder).address).partition("train")
        train.put({"x": [bytes(100_000) for _ in range(40)]})
        return len(list(folder.glob("*/*.bin")))

    program = processes.call(spill)
    assert program.hear() > 0
    assert program.wait() == 0
    assert os.listdir(folder) == []


def test_bad_settings_are_named(folder, tmp_path):
    (tmp_path / "file").touch()
    for settings, complaint in [
        ({"spill_dir": [folder, tmp_path / "file"]}, r'cannot spill to ".*file"'),
        ({"spill_dir": 3}, "`spill_dir`"),
        ({"spill_dir": ""}, 'cannot spill to ""'),
        ({"spill_dir": folder, "disk": "lots"}, "`disk`"),
        ({"spill_dir": folder, "disk": 0}, "disk budget"),
        ({"disk": "1G"}, "needs a folder"),
    ]:
        with pytest.raises(headrace.InvalidInputError, match=complaint):
            headrace.serve("1M", **settings)
    assert os.listdir(folder) == []
    assert "needs a folder" in run_command("serve", "--disk", "1G").stderr


def test_a_tilde_is_the_home_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.chdir(tmp_path)
    with headrace.serve("1M", spill_dir="~/spill", token="a token that needs no home"):
        assert (os.listdir(tmp_path), len(os.listdir(tmp_path / "home" / "spill"))) == (["home"], 1)
