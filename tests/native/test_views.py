"""`copy=False`: views of a unit's memory."""

import ctypes
import itertools
import os
import random
import signal
from pathlib import Path

import numpy
import pytest
import torch

import headrace
from support.census import descriptors
from support.child import exit_code, fork
from support.deployments import MIB, arenas, start_cluster, used_bytes
from support.equality import assert_identical
from support.spilling import fill, wait_for_spills
from support.tensors import jagged_noise, noise
from support.twins import Twin
from support.waiting import PATIENCE, wait_until

KEYS = [str(row) for row in range(8)]
MADV_POPULATE_WRITE = 23


def block(seed, mib=1):
    return numpy.random.default_rng(seed).integers(1 << 62, size=(len(KEYS), mib * MIB // 64))


def mappings():
    """This process's, each as its addresses, and the inode and the name of its file."""
    for line in Path("/proc/self/maps").read_text().splitlines():
        bounds, _, _, _, inode, *name = line.split()
        yield range(*(int(bound, 16) for bound in bounds.split("-"))), inode, name


def file_under(column):
    if isinstance(column, torch.Tensor):
        address = (column.values() if column.is_nested else column).data_ptr()
    else:
        address = column.ctypes.data
    [file] = [file for addresses, *file in mappings() if address in addresses]
    return file


def is_view(column):
    _, name = file_under(column)
    return "/memfd:headrace-arena" in name


def view(partition, keys=KEYS):
    column = partition.get(keys, ["x"], copy=False)["x"]
    assert is_view(column)
    return column


@pytest.mark.parametrize("twin", [lambda it: it, Twin], ids=["blocking", "async"])
def test_gets_takes_and_streams_give_what_a_copy_would(partition, transport, twin):
    large = {"dense": noise(8, 40_000), "ragged": jagged_noise((0, 3), 0, range(9000, 9008)), "array": block(0)}
    columns = large | {"small": noise(8, 3), "text": ["a" * 50_001] * 8}
    partition.put(columns, KEYS)
    partition.seal()
    train = twin(partition)
    taken = train.take("take", columns, 8, copy=False).data
    [streamed] = [batch.data for batch in train.stream("stream", columns, 8, copy=False)]
    for result in train.get(KEYS, columns, copy=False), taken, streamed:
        assert_identical(result, columns)
        assert [is_view(result[field]) for field in [*large, "small"]] == [transport == "shm"] * 3 + [False]
    assert not is_view(train.get(KEYS)["dense"])


def test_a_view_outlasts_its_cells_and_then_gives_their_room_back(address, partition):
    partition.put({"x": block(0)}, KEYS)
    cleared = view(partition)
    partition.clear(KEYS)
    partition.put({"x": block(1)}, KEYS)
    overwritten = view(partition)[2:]
    for seed in range(2, 10):
        partition.put({"x": block(seed)}, KEYS)
    partition.remove()
    wait_until(lambda: used_bytes(address) == 2 * MIB)
    assert_identical([cleared, overwritten], [block(0), block(1)[2:]])
    del cleared, overwritten
    wait_until(lambda: used_bytes(address) == 0)


@pytest.mark.parametrize("mib", [1, 20])
def test_a_write_changes_nothing_but_its_view(partition, mib):
    expected = {"x": block(0), "y": block(1, mib)}
    partition.put(expected, KEYS)
    written, other = partition.get(KEYS, copy=False), view(partition)
    written["x"][:] = 0
    assert_identical([written["y"], other, partition.get(KEYS)], [expected["y"], block(0), expected])
    assert not written["x"].any()
    del written, other
    assert_identical([view(partition) for _ in range(3)], [block(0)] * 3)


def test_a_written_view_leaves_no_trace_in_views_of_later_rows(partition):
    draw, held = random.Random(0), []
    for seed in range(60):
        keys = [f"{seed % 3}-{key}" for key in KEYS]
        partition.put({"odd": [b"x" * draw.randrange(1, 99)] * 8}, keys)
        partition.put({"x": block(seed)}, keys)
        held.append((partition.get(keys, ["x"], copy=False)["x"], block(seed)))
        if draw.random() < 0.5:
            place = draw.choice([0, -1, draw.randrange(1000)])
            for column in draw.choice(held):
                column.reshape(-1)[place] = -seed
        assert all(numpy.array_equal(*pair) for pair in held)
        held = draw.sample(held, min(len(held), draw.randrange(4)))


def test_fields_that_share_their_bytes_do_not_share_writes(partition):
    value = noise(100_000)
    partition.put({"x": [value], "y": [value]}, ["a"])
    result = partition.get(["a"], copy=False)
    result["x"][0].zero_()
    assert_identical(result["y"][0], value)


def test_some_rows_of_a_put_are_a_view_and_shuffled_ones_a_copy(partition):
    partition.put({"x": block(0)}, KEYS)
    assert_identical(view(partition, KEYS[3:7]), block(0)[3:7])
    shuffled = partition.get(KEYS[::-1], copy=False)["x"]
    assert not is_view(shuffled)
    assert_identical(shuffled, block(0)[::-1].copy())


def test_views_are_aligned_whatever_else_is_stored(partition):
    partition.put({"odd": [b"abc"]}, ["before"])
    partition.put({"x": block(0), "odd": [b"abc"] + [b""] * 7, "y": block(1)}, KEYS)
    result = partition.get(KEYS, ["x", "y"], copy=False)
    assert is_view(result["x"])
    assert all(column.flags.aligned for column in result.values())
    assert_identical(result, {"x": block(0), "y": block(1)})


@pytest.mark.parametrize("ending", ["close", "crash", "drain"])
def test_a_view_outlasts_its_client_and_its_unit(processes, ending):
    controller, [unit] = start_cluster(processes, 1, 16 * MIB)
    with headrace.connect(controller.address) as writer:
        train = writer.partition("train")
        train.put({"x": block(0)}, KEYS)
        with headrace.connect(controller.address) as reader:
            held = view(reader.partition("train"))
        if ending == "close":
            for seed in range(1, 40):
                train.put({"x": block(seed)}, KEYS)
        elif ending == "crash":
            unit.crash()
        else:
            processes.serve("--join", controller.address, "--memory", "16MiB")
            unit.send_signal(signal.SIGTERM)
            assert unit.wait(PATIENCE) == 0
            assert_identical(train.get(KEYS)["x"], block(0))
    assert_identical(held, block(0))


def test_a_forked_child_keeps_the_values_when_its_parent_lets_go(address, partition):
    partition.put({"x": block(0)}, KEYS)
    held, (awaited, told) = [view(partition)], os.pipe()
    # Views of other arenas may still await the garbage collector.
    arena = file_under(held[0])

    def child():
        os.read(awaited, 1)
        assert_identical(held.pop(), block(0))
        assert arena not in [file for _, *file in mappings()]
        assert not arenas()

    forked = fork(child)
    held.clear()
    partition.clear(KEYS)
    wait_until(lambda: used_bytes(address) == 0)
    partition.put({"x": block(1)}, KEYS)
    os.write(told, b"x")
    assert exit_code(forked) == 0
    assert_identical(view(partition), block(1))


def test_a_unit_that_stops_leaves_only_what_views_show(processes):
    server = processes.serve("--memory", "64MiB")
    with headrace.connect(server.address) as client:
        train, (awaited, told) = client.partition("train"), os.pipe()
        train.put({"odd": [b"abc"] * 8, "filler": block(2, mib=16)}, KEYS)
        train.put({"y": block(1), "x": block(0), "z": block(3)}, KEYS)
        inherited = train.get(KEYS, ["y"], copy=False)["y"]
        assert is_view(inherited)
        forked = fork(lambda column=inherited: (os.read(awaited, 1), assert_identical(column, block(1))))
        del inherited
        held = view(train)
        [arena] = (path for path, name in descriptors(server.pid).items() if "memfd" in name)
        with arena.open("rb") as file:
            server.send_signal(signal.SIGINT)
            server.wait(PATIENCE)
            os.write(told, b"x")
            assert exit_code(forked) == 0
            assert os.fstat(file.fileno()).st_blocks * 512 < 2 * MIB
    assert_identical(held, block(0))


def test_a_process_that_locks_its_memory_is_not_shown_stale_copies(partition):
    partition.put({"x": block(0)}, KEYS)
    # What `mlockall` does to the idle mapping, which starts with this first put.
    start, length = ctypes.c_void_p(view(partition).ctypes.data), ctypes.c_size_t(3 * MIB)
    assert ctypes.CDLL(None).madvise(start, length, MADV_POPULATE_WRITE) == 0
    partition.put({"x": block(1)}, KEYS)
    assert_identical(view(partition), block(1))


def test_views_get_half_of_the_budget_and_a_refusal_names_them():
    with headrace.serve(8 * MIB) as server, headrace.connect(server.address) as client:
        train, held = client.partition("train"), []
        for seed in range(6):
            train.put({"x": block(seed)}, KEYS)
            held.append(train.get(KEYS, copy=False)["x"])
        assert [is_view(column) for column in held] == [True] * 4 + [False] * 2
        with pytest.raises(headrace.StoreFullError, match=r"4(\.0)? MiB by views"):
            train.put({"x": block(9, mib=4)}, KEYS, timeout=0)
        assert_identical(held, [block(seed) for seed in range(6)])
        held.clear()
        train.put({"x": block(9, mib=4)}, KEYS)


def test_past_the_limit_on_mappings_it_copies(partition):
    partition.put({"x": block(0)}, KEYS)
    held = [partition.get(KEYS, copy=False)["x"] for _ in range(34)]
    assert [(kind, len(list(run))) for kind, run in itertools.groupby(held, is_view)] == [(True, 32), (False, 2)]
    held.clear()
    assert_identical(view(partition), block(0))


def test_a_view_stays_right_while_its_cells_are_spilled(tmp_path):
    with headrace.serve(8 * MIB, spill_dir=tmp_path) as server, headrace.connect(server.address) as client:
        train = client.partition("train")
        train.put({"x": block(0)}, KEYS)
        held = view(train)
        fill(client.partition("other"), [str(row) for row in range(128)], MIB // 4, rows_per_put=2)
        wait_for_spills(server.address)
        spilled = train.get(KEYS, copy=False)["x"]
        assert not is_view(spilled)
        assert_identical([held, spilled], [block(0)] * 2)


def test_copy_has_to_be_a_flag(partition):
    with pytest.raises(headrace.InvalidInputError, match="copy"):
        partition.get(KEYS, copy="no")
    with pytest.raises(headrace.InvalidInputError, match="copy"):
        partition.take("task", ["x"], 1, copy="no")
