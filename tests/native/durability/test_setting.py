"""The ways to name a data folder."""

import asyncio
import os
import shutil
import signal

import pytest

import headrace
from support.child import fork, say, wait_for_test
from support.deployments import MIB
from support.restarting import refusal
from support.waiting import PATIENCE, wait_until


def add_key(server, key):
    """Gives all keys, and closes the server."""
    with server, headrace.connect(server.address) as client:
        client.partition("train").put({"x": [key]}, [key])
        return client.partition("train").get(client.partition("train").list())["x"]


def test_closing_keeps_the_folder_and_removing_it_starts_afresh(folder):
    assert add_key(headrace.serve(MIB, data_dir=folder), "a") == ["a"]
    assert add_key(asyncio.run(headrace.serve_async(MIB, data_dir=str(folder))), "b") == ["a", "b"]
    shutil.rmtree(folder)
    assert add_key(headrace.serve(MIB, data_dir=folder), "c") == ["c"]


def test_the_environment_gives_the_default(processes, folder, tmp_path, monkeypatch):
    monkeypatch.setenv("HEADRACE_DATA_DIR", str(folder))
    add_key(headrace.serve(MIB), "a")
    assert add_key(headrace.serve(MIB, data_dir=tmp_path / "another"), "other") == ["other"]
    controller = processes.serve("--controller-only")
    unit = processes.serve("--join", controller.address, "--memory", "1M")
    with headrace.connect(controller.address) as client:
        client.partition("train").put({"x": ["b"]}, ["b"])
    for server in [unit, controller]:
        server.send_signal(signal.SIGINT)
        assert server.wait(PATIENCE) == 0
    assert add_key(headrace.serve(MIB), "c") == ["a", "b", "c"]
    monkeypatch.setenv("HEADRACE_DATA_DIR", "")
    assert add_key(headrace.serve(MIB), "d") == ["d"]


@pytest.mark.parametrize("name", ["runs/7/data/", 'a "b"\n\N{SNOWMAN}', os.fsdecode(b"\xff"), "."])
def test_any_path_will_do_and_it_outlasts_a_change_of_directory(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    server = headrace.serve(MIB, data_dir=name)
    monkeypatch.chdir("/")
    add_key(server, "a")
    assert add_key(headrace.serve(MIB, data_dir=tmp_path / name), "b") == ["a", "b"]


def test_the_folder_is_private(folder):
    mask = os.umask(0)
    try:
        with headrace.serve(MIB, data_dir=folder) as server, headrace.connect(server.address) as client:
            client.partition("train").put({"x": [1]})
            modes = {path: path.stat().st_mode & 0o777 for path in [folder, *folder.rglob("*")]}
    finally:
        os.umask(mask)
    assert modes == {path: 0o700 if path.is_dir() else 0o600 for path in modes}


@pytest.mark.skipif(os.getuid() != 0, reason="only root can give a folder away")
@pytest.mark.parametrize("part", ["controller", "units"])
def test_the_folder_of_another_user_is_refused(folder, part):
    add_key(headrace.serve(MIB, data_dir=folder), "a")
    os.chown(folder / part, 12345, 12345)
    with pytest.raises(headrace.InvalidInputError, match="another user"):
        headrace.serve(MIB, data_dir=folder)


def test_a_forked_child_does_not_keep_the_folder_of_its_dead_parent(processes, folder):
    def serve_and_fork():
        headrace.serve(MIB, data_dir=folder)
        # The child has the lock until it first runs.
        fork(lambda: (say("forked"), wait_for_test()))
        wait_for_test()

    parent = processes.call(serve_and_fork)
    parent.hear()
    parent.crash()
    assert add_key(headrace.serve(MIB, data_dir=folder), "a") == ["a"]


def test_the_event_loop_runs_while_a_server_starts(servers, folder):
    async def start():
        ticking = asyncio.ensure_future(asyncio.sleep(0))
        async with headrace.serve_async(MIB, data_dir=folder):
            return ticking.done()

    servers.crash()
    assert asyncio.run(start())


def test_a_start_that_is_cancelled_leaves_no_server(folder):
    async def give_up():
        starting = asyncio.ensure_future(headrace.serve_async(MIB, data_dir=folder))
        await asyncio.sleep(0)
        assert starting.cancel()
        await asyncio.wait([starting])

    asyncio.run(give_up())
    wait_until(lambda: (folder / "HEADRACE").exists() and not list(folder.glob("controller/running-*")))
    assert add_key(headrace.serve(MIB, data_dir=folder), "a") == ["a"]


def test_bad_arguments_are_named_and_leave_nothing(processes, folder, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (file := tmp_path / "file").write_text("the user's")
    for cause, options in [
        ("spill_dir", {"data_dir": folder, "spill_dir": tmp_path / "spill"}),
        ("disk", {"data_dir": folder, "disk": 1}),
        ("disk", {"data_dir": folder, "disk": "much"}),
        ("memory", {"data_dir": folder, "memory": 0}),
        ("data_dir", {"data_dir": ""}),
        ("data_dir", {"data_dir": 7}),
        ("data_dir", {"data_dir": [folder]}),
        ("file", {"data_dir": file}),
        ("file", {"data_dir": file / "data"}),
    ]:
        with pytest.raises(headrace.InvalidInputError, match=cause):
            headrace.serve(**options)
        assert list(tmp_path.iterdir()) == [file], options
    assert "spill" in refusal(processes, "--data-dir", folder, "--spill-dir", tmp_path / "spill")
