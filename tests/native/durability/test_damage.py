"""Damage is never silence."""

import re

import pytest

import headrace
from support.deployments import MIB
from support.restarting import files_in, refusal
from support.rows import numbered, take_keys
from support.spilling import are_intact, flip_bit, put_rows, value_of

LENGTH = 20_000
KEYS = numbered(6)
RECEIPT = slice(64, 128)


@pytest.fixture
def stored(servers, train):
    """Three rows from each of two runs, after which the server was killed."""
    for key in KEYS:
        put_rows(train, [key], LENGTH, tags=[{"note": f"the tag of {key}"}])
        if key == KEYS[2]:
            servers.restart()
    servers.crash()


def find(folder, content):
    """The file and the offset."""
    [found] = [(path, data.find(content)) for path, data in files_in(folder).items() if content in data]
    return found


def cut(path, length):
    with open(path, "r+b") as file:
        file.truncate(length)


DAMAGES = {
    "flipped-header": lambda path, _: flip_bit(path, 10),
    "flipped-record": flip_bit,
    "truncated": cut,
    "emptied": lambda path, _: cut(path, 0),
    "zeroed": lambda path, _: path.write_bytes(bytes(path.stat().st_size)),
    "removed": lambda path, _: path.unlink(),
}


def assert_start_is_refused(folder, path):
    before = files_in(folder)
    with pytest.raises(headrace.CorruptDataError, match=re.escape(str(path))):
        headrace.serve(MIB, data_dir=folder).close()
    assert files_in(folder) == before


@pytest.mark.parametrize("damage", DAMAGES)
@pytest.mark.parametrize("key", ["k1", "k5"], ids=["older", "newest"])
def test_a_damaged_journal_stops_the_start_until_it_is_restored(stored, servers, train, folder, key, damage):
    path, offset = find(folder, f"the tag of {key}".encode())
    sound = path.read_bytes()
    DAMAGES[damage](path, offset)
    assert_start_is_refused(folder, path)
    path.write_bytes(sound)
    servers.start()
    assert are_intact(train, KEYS, LENGTH)


def test_a_folder_whose_journal_is_gone_is_not_taken_for_a_new_one(stored, folder):
    for path in folder.glob("controller/*"):
        path.unlink()
    assert_start_is_refused(folder, folder / "controller")


@pytest.mark.parametrize("damage", ["flipped-header", "truncated", "emptied", "zeroed"])
def test_a_damaged_label_stops_the_start(stored, folder, damage):
    DAMAGES[damage](folder / "HEADRACE", 45)
    assert_start_is_refused(folder, folder / "HEADRACE")


def test_a_label_that_is_gone_is_written_again(stored, servers, train, folder):
    label = (folder / "HEADRACE").read_text()
    (folder / "HEADRACE").unlink()
    servers.start()
    assert (folder / "HEADRACE").read_text() == label
    assert are_intact(train, KEYS, LENGTH)


@pytest.mark.parametrize("damage", ["flipped-header", "flipped-record", "truncated"])
def test_a_damaged_index_stops_the_start(stored, folder, damage):
    path, _ = find(folder, value_of("k1", LENGTH))
    DAMAGES[damage](path, 148)
    assert_start_is_refused(folder, path)


@pytest.mark.parametrize("units", [2])
def test_a_unit_with_a_damaged_index_does_not_start(stored, processes, servers, folder):
    paths = list(folder.glob("units/*/*.cells"))
    for path in paths:
        flip_bit(path, 148)
    cells = files_in(folder / "units")
    servers.launch_controller().read_line()
    message = refusal(processes, "--join", servers.address, "--data-dir", folder)
    assert any(str(path) in message for path in paths)
    assert files_in(folder / "units") == cells


@pytest.mark.parametrize(
    ("damage", "lost"),
    [
        ("flipped-record", ["k1"]),
        ("truncated", ["k1", "k2"]),
        *((it, KEYS[:3]) for it in ["emptied", "zeroed", "removed"]),
    ],
)
def test_a_damaged_cell_is_a_lost_cell(stored, servers, train, folder, damage, lost):
    path, offset = find(folder, value_of("k1", LENGTH))
    DAMAGES[damage](path, offset + 100)
    sound = [key for key in KEYS if key not in lost]
    for _ in range(2):
        servers.restart()
        for key in lost:
            with pytest.raises((headrace.CorruptDataError, headrace.UnavailableError), match=key):
                train.get([key])
        assert [row.key for row in train.list_lost()] == lost
        assert are_intact(train, sound, LENGTH)
    assert take_keys(train, len(sound), ["x"]) == sound
    put_rows(train, lost, LENGTH)
    servers.restart()
    assert are_intact(train, KEYS, LENGTH)


def test_a_write_that_was_torn_is_dropped_whole(prepare, connect, folder):
    servers = prepare().start()
    put_rows(train := connect(servers), ["a"], LENGTH)
    train.list()
    [path] = folder.glob("controller/*.journal")
    before = path.read_bytes()
    put_rows(train, ["b", "c"], LENGTH, tags=[{"note": "first"}, {"note": "second"}])
    servers.crash()
    # As if the power had failed in the middle of that entry.
    after = path.read_bytes()
    tear = after.index(b"second")
    path.write_bytes(before[: RECEIPT.stop] + after[RECEIPT.stop : tear] + before[tear:])
    train = connect(servers := prepare().start())
    put_rows(train, ["d"], LENGTH)
    servers.restart()
    assert list(train.list()) == ["a", "d"]
    assert are_intact(train, ["a", "d"], LENGTH)


def test_rubbish_behind_the_last_write_is_dropped(stored, servers, train, folder):
    for path in [*folder.glob("units/*/*.cells"), max(folder.glob("controller/*.journal"))]:
        with open(path, "ab") as file:
            file.write(value_of("rubbish", 5000))
    servers.start()
    put_rows(train, ["later"], LENGTH)
    servers.restart()
    assert are_intact(train, [*KEYS, "later"], LENGTH)
