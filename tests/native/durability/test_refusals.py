"""One deployment to a folder."""

import re
import resource
import shutil
import signal
import subprocess

import pytest

import headrace
from support.deployments import MIB
from support.hosts import host
from support.pausing import pause_process
from support.restarting import files_in, refusal, until_serving
from support.spilling import are_intact, put_rows
from support.waiting import PATIENCE, in_background

LENGTH = 20_000


def test_a_second_controller_is_refused_and_told_of_the_first(processes, servers, train, folder, tmp_path):
    put_rows(train, ["a"], LENGTH)
    (link := tmp_path / "link").symlink_to(folder)
    before = files_in(folder)
    with pytest.raises(headrace.InvalidInputError, match=f"in use .* process {servers.controller.pid}"):
        headrace.serve(MIB, data_dir=link)
    assert servers.address in refusal(processes, "--controller-only", "--data-dir", folder)
    assert files_in(folder) == before
    put_rows(train, ["b"], LENGTH)


def test_a_second_controller_in_the_same_process_is_refused(folder):
    with headrace.serve(MIB, data_dir=folder), pytest.raises(headrace.InvalidInputError, match="in use"):
        headrace.serve(MIB, data_dir=folder)


@pytest.mark.parametrize("call", ["count", "renew"])
def test_a_controller_that_has_a_successor_answers_nothing_more(servers, client, train, folder, call):
    put_rows(train, ["a"], LENGTH)
    batch = train.take("task", [], 1, lease=PATIENCE)
    # All that a successor does before it serves, as the first can see it.
    (folder / "controller" / "0000001000.journal").touch()
    asking = in_background(train.count if call == "count" else batch.renew)
    assert servers.controller.wait(PATIENCE) == 1
    client.close()
    with pytest.raises(headrace.UnavailableError):
        asking.result()


def test_a_controller_that_cannot_look_for_a_successor_answers_nothing_until_it_can(processes, folder):
    server = processes.serve("--memory", "8MiB", "--data-dir", str(folder), stderr=subprocess.PIPE)
    with headrace.connect(server.address) as client:
        put_rows(train := client.partition("train"), ["a"], LENGTH)
        _, most = limits = resource.prlimit(server.pid, resource.RLIMIT_NOFILE)
        resource.prlimit(server.pid, resource.RLIMIT_NOFILE, (0, most))
        counting = in_background(train.count)
        assert any(b"nothing is confirmed" in line for line in server.stderr)
        assert not counting.done()
        resource.prlimit(server.pid, resource.RLIMIT_NOFILE, limits)
        assert counting.result() == 1


def test_of_controllers_that_start_together_at_most_one_serves(prepare):
    rivals = [prepare().launch_controller() for _ in range(4)]
    assert sum(bool(rival.stdout.readline()) for rival in rivals) <= 1


@pytest.mark.parametrize("is_another_kernel", [False, True], ids=["another-mount", "another-host"])
def test_a_second_controller_is_refused_where_locks_are_local(processes, servers, train, tmp_path, is_another_kernel):
    put_rows(train, ["a"], LENGTH)
    before = files_in(servers.folder)
    elsewhere = host(tmp_path, is_another_kernel=is_another_kernel, mounting=servers.folder)
    assert servers.address in refusal(processes, "--data-dir", servers.folder, prefix=elsewhere)
    assert files_in(servers.folder) == before
    put_rows(train, ["b"], LENGTH)


def test_a_paused_controller_that_was_deposed_confirms_nothing_when_it_wakes(prepare, connect, folder, tmp_path):
    old = prepare()
    until_serving(old.launch_controller(stderr=subprocess.PIPE))
    put_rows(stale := connect(old), ["a", "b"], LENGTH)
    pause_process(old.controller.pid)
    new = prepare(prefix=host(tmp_path, mounting=folder)).start()
    put_rows(train := connect(new), ["c"], LENGTH)
    in_background(stale.clear, ["a"])
    putting = in_background(put_rows, stale, ["unconfirmed"], LENGTH, timeout=1)
    old.controller.send_signal(signal.SIGCONT)
    assert old.controller.wait(PATIENCE) == 1
    assert str(folder) in old.controller.stderr.read().decode()
    with pytest.raises(headrace.UnavailableError):
        putting.result(PATIENCE)
    assert list(train.list()) == ["a", "b", "c"]
    assert are_intact(train, ["a", "b", "c"], LENGTH)


def test_a_unit_with_the_files_of_another_deployment_is_refused(processes, prepare, connect, tmp_path):
    other = prepare(folder=tmp_path / "other").start()
    put_rows(connect(other), ["a"], LENGTH)
    other.crash()
    servers, before = prepare().start(), files_in(other.folder)
    assert re.search("deployment", message := refusal(processes, "--join", servers.address, "--data-dir", other.folder))
    assert str(other.folder) in message
    assert files_in(other.folder) == before


def test_a_running_unit_does_not_join_another_deployment_at_the_same_address(prepare, connect, tmp_path):
    servers = prepare(units=1).start()
    put_rows(train := connect(servers), ["a"], LENGTH)
    servers.crash("controller")
    own, servers.folder = servers.folder, tmp_path / "mistyped"
    until_serving(servers.launch_controller())
    assert servers.units[0].wait(PATIENCE) == 1
    servers.folder = own
    servers.restart()
    assert are_intact(train, ["a"], LENGTH)


def test_every_server_has_a_folder_or_none_has(processes, servers, tmp_path):
    assert re.search("data.(folder|dir)", refusal(processes, "--join", servers.address))
    with headrace.serve(MIB) as server:
        assert re.search(
            "data.(folder|dir)", refusal(processes, "--join", server.address, "--data-dir", tmp_path / "new")
        )


def test_a_folder_of_a_newer_format_is_refused(processes, servers, folder, tmp_path):
    newer = shutil.copytree(folder, tmp_path / "newer")
    (newer / "HEADRACE").write_text((folder / "HEADRACE").read_text().replace("format 1", "format 2"))
    before = files_in(newer)
    with pytest.raises(headrace.InvalidInputError, match=r"newer/HEADRACE.*format 2"):
        headrace.serve(MIB, data_dir=newer)
    assert "format 2" in refusal(processes, "--join", servers.address, "--data-dir", newer)
    assert files_in(newer) == before


@pytest.mark.parametrize("name", ["model.safetensors", "controller/notes.txt", "units/notes.txt", "units/0000000001/x"])
def test_a_folder_that_holds_something_else_is_refused(processes, servers, tmp_path, name):
    other = tmp_path / "other"
    (other / name).parent.mkdir(parents=True)
    (other / name).write_text("the user's")
    before = sorted(other.rglob("*"))
    with pytest.raises(headrace.Error, match=re.escape(str(other))):
        headrace.serve(MIB, data_dir=other).close()
    assert str(other) in refusal(processes, "--join", servers.address, "--data-dir", other)
    assert sorted(other.rglob("*")) == before
