import random

import numpy as np
import pytest

import headrace
from support.deployments import MIB, used_bytes
from support.rows import numbered
from support.spilling import are_intact, bytes_on_disk, fill, put_rows, segments, unit_status, value_of, wait_for_spills
from support.waiting import in_threads, wait_until


def test_ten_times_the_budget_comes_back_in_any_order(engine, transport, partition, folder):
    keys = numbered(400)
    fill(partition, keys, 100_003)
    assert bytes_on_disk(folder) > 32 * MIB
    assert are_intact(partition, keys, 100_003)
    assert are_intact(partition, random.Random(1).sample(keys, 150), 100_003)
    assert are_intact(partition, ["k7", "k7", "k399"], 100_003)


def test_cells_of_all_sizes_share_rows(transport, partition):
    sizes = random.Random(2)
    rows = {
        key: {"tiny": [key], "any": [value_of(key, sizes.choice([0, 1, 4095, 4097, 700_001]))]} for key in numbered(120)
    }
    for key, columns in rows.items():
        partition.put(columns, [key])
    expected = {field: [columns[field][0] for columns in rows.values()] for field in ("tiny", "any")}
    assert partition.get(list(rows)) == expected


def test_one_put_can_be_larger_than_memory(transport, partition):
    columns = {"a": np.arange(6_000_000).reshape(300, -1), "b": np.arange(300, dtype=np.int8)}
    partition.put(columns, numbered(300))
    read = partition.get(numbered(300))
    assert all(np.array_equal(read[field], columns[field]) for field in columns)


def test_one_row_cannot_be_larger_than_memory(partition):
    with pytest.raises(headrace.StoreFullError, match=r"budget of 4\.0 MiB"):
        put_rows(partition, ["a"], 5 * MIB)
    assert partition.list() == {}


def test_nothing_is_spilled_while_memory_is_plentiful(partition, folder):
    fill(partition, numbered(16), MIB // 8)
    assert are_intact(partition, numbered(16), MIB // 8)
    assert segments(folder) == []


def test_the_server_stays_within_its_budget(processes, folder):
    server = processes.serve("--memory", "32M", "--spill-dir", str(folder))
    with headrace.connect(server.address) as client:
        train, block = client.partition("train"), np.arange(MIB).reshape(8, -1)
        for step in range(40):
            train.put({"x": block + step}, numbered(8, f"{step}-"))
        assert all(np.array_equal(train.get(numbered(8, f"{step}-"))["x"], block + step) for step in range(40))
    with open(f"/proc/{server.pid}/status") as figures:
        peak, resident = (int(line.split()[1]) << 10 for line in figures if line.startswith(("VmHWM", "VmRSS")))
    assert resident <= peak < (32 + 100) * MIB


def test_several_folders_share_the_load(embed, tmp_path):
    folders = [tmp_path / "a", tmp_path / "b \n"]
    _, train = embed(spill_dir=folders)
    fill(train, numbered(200), 100_000)
    assert min(map(bytes_on_disk, folders)) > 6 * MIB
    assert are_intact(train, numbered(200), 100_000)


def test_cleared_and_overwritten_cells_give_their_space_back(engine, partition, folder, address):
    keys = numbered(320)
    fill(partition, keys, 100_000)
    kept = keys[::40]
    partition.clear([key for key in keys[:160] if key not in kept])
    partition.put({"x": [b""] * 156}, [key for key in keys[160:] if key not in kept])
    wait_until(lambda: bytes_on_disk(folder) < MIB)
    assert are_intact(partition, kept, 100_000)

    partition.remove()
    wait_until(lambda: segments(folder) == [] and used_bytes(address) == unit_status(address)["disk_used_bytes"] == 0)


def test_the_rows_that_are_next_for_a_task_are_read_ahead(embed):
    address, train = embed(memory=16 * MIB)
    fill(train, numbered(64), MIB)
    wait_for_spills(address)
    train.clear(numbered(64)[32:])
    train.take("task", ["x"], 2).acknowledge()
    wait_until(lambda: unit_status(address)["disk_read_bytes"] == 4 * MIB)
    with train.take("other", [], 4):
        assert are_intact(train, ["k2", "k3"], MIB)
    assert unit_status(address)["disk_read_bytes"] == 4 * MIB


def test_readers_racing_with_writers_get_a_whole_value_or_none(transport, partition):
    def work(index):
        dice, reads = random.Random(index), 0
        for _ in range(150):
            keys = dice.sample(numbered(60), 4)
            if index == 0:
                # The other half is spared, so that some reads succeed however the threads take turns.
                partition.clear([dice.choice(numbered(30))])
            elif index < 3:
                put_rows(partition, keys, 200_000)
            else:
                try:
                    assert are_intact(partition, keys, 200_000)
                    reads += 1
                except headrace.NotFoundError:
                    pass
        return reads

    fill(partition, numbered(60), 200_000)
    assert sum(in_threads(6, work)) > 0


def test_a_checkpoint_carries_spilled_cells_through_a_small_memory(embed, client, partition, tmp_path):
    fill(partition, numbered(400), 100_000)
    client.save_checkpoint(tmp_path / "saved")
    address, loaded = embed(memory=2 * MIB)
    headrace.connect(address).load_checkpoint(tmp_path / "saved")
    assert are_intact(loaded, numbered(400), 100_000)


def test_puts_that_will_not_wait_are_not_refused_while_the_disk_has_room(transport, embed):
    address, _ = embed(memory=2 * MIB)
    frames = np.ones((100, 100_000), np.uint8)

    def put_and_remove(writer):
        with headrace.connect(address) as client:
            own = client.partition(str(writer))
            for _ in range(25):
                own.put({"x": frames}, numbered(100), timeout=0)
                assert len(own.list()) == 100
                own.remove()

    in_threads(4, put_and_remove)
