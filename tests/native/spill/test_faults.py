import itertools
import os
import resource
import subprocess

import pytest

import headrace
from support.deployments import MIB, start_cluster, used_bytes
from support.processes import COMMAND
from support.rows import numbered, take_keys
from support.spilling import (
    are_intact,
    bytes_on_disk,
    fill,
    find_on_disk,
    flip_bit,
    put_rows,
    segments,
    value_of,
    wait_for_spills,
)
from support.waiting import PATIENCE, in_background, in_threads, wait_until

LENGTH = 100_000


def fill_until_refused(partition, reason):
    for count in itertools.count():
        try:
            put_rows(partition, [f"k{count}"], LENGTH, timeout=0)
        except headrace.StoreFullError as refusal:
            assert reason in str(refusal)  # noqa: PT017
            assert list(partition.list()) == numbered(count)
            return numbered(count)


@pytest.mark.parametrize("length", [300, 600_000])
def test_a_flipped_bit_costs_one_row(engine, transport, address, partition, folder, length):
    keys = numbered(12)
    fill(partition, keys, length, rows_per_put=4)
    fill(partition, numbered(80, "later"), LENGTH)
    wait_for_spills(address)
    file, offset = find_on_disk(folder, value_of("k5", length)[-64:])
    flip_bit(file, offset + 63)

    for named in (["k5"], keys):
        with pytest.raises(headrace.CorruptDataError, match=r'"k5".*wrong checksum') as raised:
            partition.get(named)
        assert '"k4"' not in str(raised.value)
    assert are_intact(partition, [key for key in keys if key != "k5"], length)
    put_rows(partition, ["k5"], length)
    assert are_intact(partition, keys, length)


def test_a_take_names_the_damaged_row_and_passes_over_it_from_then_on(address, partition, folder):
    fill(partition, numbered(80), LENGTH)
    wait_for_spills(address)
    flip_bit(*find_on_disk(folder, value_of("k1", LENGTH)))
    with pytest.raises(headrace.CorruptDataError, match='"k1"'):
        partition.take("task", ["x"], 3)
    assert take_keys(partition, 3, ["x"]) == ["k0", "k2", "k3"]
    assert [row.key for row in partition.list_lost()] == ["k1"]
    with pytest.raises(headrace.DeadlineError, match='1 have lost field "x"') as raised:
        partition.take("task", ["x"], 80, timeout=0)
    assert "lack" not in str(raised.value)

    put_rows(partition, ["k1"], LENGTH)
    assert (take_keys(partition, 1, ["x"]), partition.list_lost()) == (["k1"], [])


def test_a_truncated_or_missing_file_costs_only_what_was_in_it(engine, address, partition, folder):
    fill(partition, numbered(80), LENGTH)
    wait_for_spills(address)
    file, offset = find_on_disk(folder, value_of("k20", LENGTH))
    os.truncate(file, offset)
    with pytest.raises(headrace.CorruptDataError, match='"k20"'):
        partition.get(["k0", "k20"])
    assert are_intact(partition, ["k0", "k79"], LENGTH)
    find_on_disk(folder, value_of("k0", LENGTH))[0].unlink()
    with pytest.raises(headrace.CorruptDataError, match="No such file"):
        partition.get(["k0"])


def test_a_checkpoint_of_damaged_cells_is_not_written(address, client, partition, folder, tmp_path):
    fill(partition, numbered(80), LENGTH)
    wait_for_spills(address)
    flip_bit(*find_on_disk(folder, value_of("k1", LENGTH)))
    with pytest.raises(headrace.CorruptDataError, match='"k1"'):
        client.save_checkpoint(tmp_path / "saved")
    assert not (tmp_path / "saved").exists()


def test_the_disk_budget_holds_and_all_stays_readable(transport, embed, folder):
    _, train = embed(disk="8M")
    keys = fill_until_refused(train, "disk budget of 8.0 MiB")
    assert len(keys) * LENGTH > 11 * MIB
    assert bytes_on_disk(folder) <= 8 * MIB + 16384
    assert are_intact(train, keys, LENGTH)
    train.clear(keys[:30])
    fill(train, numbered(24, "more"), LENGTH)


def test_a_put_that_memory_and_disk_cannot_hold_leaves_nothing(embed, folder):
    address, train = embed(disk="8M")
    put_rows(train, ["a"], 3 * MIB)
    for rows, timeout in [(13, 60), (11, 0)]:
        with pytest.raises(headrace.StoreFullError):
            put_rows(train, numbered(rows), MIB, timeout=timeout)
    assert list(train.list()) == ["a"]
    train.clear(["a"])
    wait_until(lambda: used_bytes(address) == 0 and segments(folder) == [])


def test_a_failing_disk_loses_nothing_and_is_used_again_when_it_heals(engine, server, partition):
    resource.prlimit(server.pid, resource.RLIMIT_FSIZE, (1000, resource.RLIM_INFINITY))
    keys = fill_until_refused(partition, "File too large")
    assert are_intact(partition, keys, LENGTH)
    resource.prlimit(server.pid, resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
    fill(partition, numbered(80, "more"), LENGTH)
    assert are_intact(partition, keys + numbered(80, "more"), LENGTH)


def test_a_folder_that_fails_leaves_the_work_to_the_others(embed, tmp_path):
    _, train = embed(spill_dir=[tmp_path / "bad", tmp_path / "good"])
    (tmp_path / "bad").rename(tmp_path / "gone")
    fill(train, numbered(200), LENGTH)
    assert are_intact(train, numbered(200), LENGTH)


def test_a_file_system_that_runs_full_is_named(engine, processes, folder):
    folder.mkdir()
    mount = ["unshare", "-Urm", "sh", "-c", 'mount -t tmpfs -o size=6m none "$0" && exec "$@"', str(folder)]
    if subprocess.run([*mount, "true"], capture_output=True).returncode != 0:
        pytest.skip("this host allows no private mount")
    options = ["--listen", "127.0.0.1:0", "--memory", "4M", "--spill-dir", str(folder), "--disk", "1G"]
    address = processes.start(*mount, *COMMAND, "serve", *options).read_line().split()[-1]
    with headrace.connect(address) as client:
        train = client.partition("train")
        keys = fill_until_refused(train, "No space left")
        assert len(keys) * LENGTH > 7 * MIB
        assert are_intact(train, keys, LENGTH)


def test_large_puts_that_fit_only_one_at_a_time_take_turns(embed):
    _, train = embed(disk="16M")

    def put_and_clear(writer):
        keys = numbered(56, f"{writer}-")
        put_rows(train, keys, MIB // 4, timeout=PATIENCE)
        assert are_intact(train, keys, MIB // 4)
        train.clear(keys)

    in_threads(3, put_and_clear)


def test_a_put_that_waited_for_a_unit_with_a_disk_keeps_its_cells_apart(processes, folder):
    controller, _ = start_cluster(processes, units=1, memory=2 * MIB)
    with headrace.connect(controller.address) as client:
        train = client.partition("train")
        put_rows(train, ["filler"], 2 * MIB)
        waiting = in_background(put_rows, train, numbered(100), 10_000, timeout=PATIENCE)
        processes.serve("--join", controller.address, "--memory", "2M", "--spill-dir", str(folder))
        waiting.result(PATIENCE)
        fill(train, numbered(60, "later"), LENGTH)
        train.clear(["k50"])
        assert are_intact(train, [key for key in numbered(100) if key != "k50"], 10_000)
