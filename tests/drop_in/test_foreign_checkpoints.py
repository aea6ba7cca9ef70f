"""Folders in TransferQueue's layout, built here: sound, damaged and hostile."""

import asyncio
import collections
import datetime
import fractions
import json
import os
import pickle
import random

import numpy
import pytest
import torch

import headrace
import transfer_queue as tq
from support.batches import fetch
from support.deployments import used_bytes
from support.equality import assert_identical
from support.tensors import noise
from support.waiting import wait_until
from transfer_queue import controller

CONTROLLER, LISTING = "controller_state.pkl", "simple_storage/storage_unit_info.json"
UNITS = ["simple_storage/su_0_A.pkl", "simple_storage/su_1_B.pkl"]
BLOB = f"{UNITS[1]}.blobs/value.bin"


class Call:
    """Is pickled as this call."""

    def __init__(self, function, *arguments, state=None):
        self.reduced = function, arguments, state

    def __reduce__(self):
        return self.reduced


@pytest.fixture
def write(tmp_path, monkeypatch):
    """Writes one partition with a row for each value of field `x`. The last row is on the second unit."""
    status_class = type("DataPartitionStatus", (), {"__module__": controller.__name__})
    monkeypatch.setattr(controller, "DataPartitionStatus", status_class, raising=False)

    def write(values, *, blob=None, sampler=None, consumed=(), **attributes):
        ids, partition = range(len(values)), status_class()
        vars(partition).update(
            global_indexes=set(ids),
            pre_allocated_global_indexes=set(),
            field_name_mapping={"x": 0},
            field_metadata={},
            production_status=torch.ones(len(ids), 1, dtype=torch.int8),
            consumption_status={"update": torch.tensor(consumed, dtype=torch.int8)},
            custom_meta={},
            keys_mapping={str(index): index for index in ids},
        )
        vars(partition).update(attributes)
        books = {"partitions": {"train": partition}, "index_manager": {"global_index_counter": len(ids)}}
        units = [{"field_data": {"x": dict(enumerate(values[:-1]))}}, {"field_data": {"x": {ids[-1]: values[-1]}}}]
        files = {"metadata.json": b"{}"}
        if blob is not None:
            entry = {"filename": "value.bin", "size_bytes": len(values[-1]), "dtype": None, "shape": None, **blob}
            units[1], files[BLOB] = {"field_data": {}, "ssd_index": {"x": {ids[-1]: entry}}}, values[-1]
        states = zip([CONTROLLER, *UNITS], [{**books, "sampler": sampler or {}}, *units], strict=True)
        files |= {name: pickle.dumps(state, 5) for name, state in states}
        files[LISTING] = json.dumps([{"position": n, "storage_unit_id": id} for n, id in enumerate("AB")]).encode()
        for name, content in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_bytes(content)
        return tmp_path

    return write


@pytest.fixture
def untouched(server, client):
    tq.kv_put("running", "train", {"x": "value"}, {"n": 1})
    used = used_bytes(server.address)
    yield
    assert tq.kv_list() == {"train": {"running": {"n": 1}}}
    assert tq.kv_batch_get("running", "train")["x"][0] == "value"
    wait_until(lambda: used_bytes(server.address) == used)


def test_values_are_rebuilt_bit_for_bit(server, client, write):
    shared, dtypes = numpy.array([None, [1]], object), [torch.bool, torch.bfloat16, torch.float8_e5m2, torch.cfloat]
    values = [
        *(noise(3, 4, dtype=dtype)[1:, ::2].T for dtype in dtypes),
        *(noise(4)[2], noise(0, 3), noise(1).expand(3), torch.tensor([1j]).conj(), torch.tensor([1j]).conj().imag),
        *(numpy.arange(6).reshape(2, 3).astype(dtype).T for dtype in ("<f2", ">i4", "U3", "S2", "M8[5s]", "m8", "O")),
        numpy.arange(24).reshape(2, 3, 4).transpose(1, 0, 2),
        numpy.array([(1, (2.5, 3))], [("a", "u1"), ("b", "f8", 2)]),
        numpy.array([(1, "text")], [("a", "u1"), ("b", "O")]),
        [numpy.zeros((0, 2)), numpy.arange(6)[::2], numpy.array(1), shared, shared],
        [numpy.float32(1), numpy.str_(""), numpy.bool_(True), numpy.dtype("i2"), torch.int8, torch.Size([2])],
        [1j, range(3), fractions.Fraction(1, 3), datetime.datetime(2020, 1, 2, tzinfo=datetime.timezone.utc)],
        collections.defaultdict(list, a=[{1}, bytearray(b"x")]),
    ]
    tq.load_checkpoint(write(values))
    with headrace.connect(server.address) as native:
        for index, value in enumerate(values):
            assert_identical(native.partition("train").get([str(index)])["x"][0], value)


def test_rows_are_staged_in_many_chunks(client, write):
    values = [torch.tensor(index) for index in range(1000)]
    tq.load_checkpoint(write(values, consumed=[1, 0, 1]))
    assert fetch(client, 998) == [1, *range(3, 1000)]


def test_the_halves_load_it_too(client, write):
    folder = write(list(torch.arange(3)), consumed=[1])
    asyncio.run(client.async_load_storage_checkpoint(str(folder)))
    assert fetch(client, 2) == [1, 2]
    client.load_controller_checkpoint(str(folder / CONTROLLER))
    assert fetch(client, 2) == [1, 2]


def test_values_that_were_never_announced_are_left_out(client, write):
    tq.load_checkpoint(write(["a", "b", "c"], production_status=torch.tensor([[0], [1]])))
    assert [client.kv_retrieve_meta(key, "train").field_names for key in "012"] == [[], ["x"], []]


@pytest.mark.parametrize(("consumed", "offered"), [([1], [2, 3]), ([], [0, 1])], ids=["live", "indexes reused"])
def test_a_share_is_held_for_its_rank_only_while_its_batch_is_live(start, write, consumed, offered):
    client = start(sampler=tq.SeqlenBalancedSampler(1, 2), polling_mode=True)
    shares = {rank: {0: ([rank], [rank])} for rank in (0, 1)}
    sampler = {"_states": {"": {"": shares}}, "_balanced_cache": {("", "", 0): [[0], [1]]}}
    tq.load_checkpoint(write(list(torch.arange(4)), sampler=sampler, consumed=consumed))
    assert sorted(fetch(client, 1, dp_rank=0, batch_index=1) + fetch(client, 1, dp_rank=1, batch_index=1)) == offered


@pytest.mark.parametrize("place", ["unit", "controller", "blob", "storage"])
def test_any_other_global_is_refused_by_name_and_not_called(write, untouched, tmp_path, place):
    hostile = Call(os.mkdir, str(tmp_path / "made"))
    folder = {
        "unit": lambda: write(["a", hostile]),
        "controller": lambda: write(["a"], sampler={"_states": hostile}),
        "blob": lambda: write(["a", pickle.dumps(hostile)], blob={"codec": "pickle"}),
        "storage": lambda: write(["a", Call(torch.storage._load_from_bytes, pickle.dumps(hostile, 2))]),
    }[place]()
    with pytest.raises(headrace.InvalidInputError, match=r"\.pkl.*posix\.mkdir"):
        tq.load_checkpoint(folder)
    assert not (folder / "made").exists()


def misuses():
    rebuild, (storage, *_) = torch.ones(2).__reduce_ex__(5)
    from_buffer, _ = numpy.ones(1).__reduce_ex__(5)
    begin, arguments, _ = numpy.ones(1, object).__reduce__()
    values = {
        "tensor beyond its storage": Call(rebuild, storage, 1, (2,), (1,), False, {}),
        "tensor before its storage": Call(rebuild, storage, 0, (2,), (-1,), False, {}),
        "objects from bytes": Call(from_buffer, bytes(8), numpy.dtype(object), (1,), "C"),
        "bytes from objects": Call(from_buffer, numpy.ones(1, object), numpy.dtype("i8"), (1,), "C"),
        "too few objects": Call(begin, *arguments, state=(1, (3,), numpy.dtype(object), False, [1])),
        "state of a tensor": Call(rebuild, storage, 0, (2,), (1,), False, {}, state=(1, 2, 3)),
    }
    return {
        **{name: pickle.dumps(value, 5) for name, value in values.items()},
        "attribute of a class": b"cfractions\nFraction\nN}Vlimit_denominator\nNs\x86b.",
        "special attribute": b"ctransfer_queue.controller\nFieldMeta\n)\x81}V__reduce_ex__\nNsb.",
        "numbered global": b"\x80\x02\x82\x01.",
        "enormous length": b"\x80\x05\x96" + (1 << 60).to_bytes(8, "little") + b".",
    }


@pytest.mark.parametrize("name", misuses())
def test_what_is_allowed_cannot_be_misused(write, untouched, name):
    with pytest.raises(headrace.CorruptDataError, match=r"value\.bin"):
        tq.load_checkpoint(write(["a", misuses()[name]], blob={"codec": "pickle"}))
    assert fractions.Fraction(1, 3).limit_denominator(1) == 0


@pytest.mark.parametrize("name", [CONTROLLER, LISTING, UNITS[1], BLOB])
def test_a_truncated_or_missing_file_is_named(write, untouched, name):
    folder = write([torch.ones(2), bytes(8)], blob={"codec": "tensor", "dtype": "int32", "shape": (2,)})
    whole = (folder / name).read_bytes()
    for damaged in [*(whole[:length] for length in range(len(whole))), whole + b"x"]:
        (folder / name).write_bytes(damaged)
        with pytest.raises(headrace.CorruptDataError, match=name):
            tq.load_checkpoint(folder)
    (folder / name).unlink()
    with pytest.raises(FileNotFoundError, match=name):
        tq.load_checkpoint(folder)


@pytest.mark.parametrize("name", [CONTROLLER, UNITS[0]])
def test_a_flipped_bit_either_loads_or_changes_nothing(client, write, name):
    folder, draw = write([torch.ones(2), numpy.ones(2), "text"]), random.Random(0)
    whole, refusals = (folder / name).read_bytes(), 0
    for position in draw.sample(range(len(whole)), 300):
        damaged = bytearray(whole)
        damaged[position] ^= 1 << draw.randrange(8)
        (folder / name).write_bytes(damaged)
        tq.kv_put("running", "other", tag={"n": 1})
        try:
            tq.load_checkpoint(folder)
        except (headrace.CorruptDataError, headrace.InvalidInputError):
            refusals += 1
            assert "other" in tq.kv_list()
        else:
            assert "other" not in tq.kv_list()
    assert refusals > 0


def test_a_row_whose_value_no_unit_has_is_refused(write, untouched):
    folder = write(["a", "b"])
    (folder / UNITS[1]).write_bytes(pickle.dumps({"field_data": {}}))
    with pytest.raises(headrace.CorruptDataError, match=r"\['x'\] of row 1 in partition 'train'"):
        tq.load_checkpoint(folder)


def test_a_blob_outside_of_its_folder_is_refused(write, untouched):
    with pytest.raises(headrace.CorruptDataError, match="outside"):
        tq.load_checkpoint(write(["a", b"{}"], blob={"codec": "bytes", "filename": "../../metadata.json"}))


@pytest.mark.parametrize("position", [0.0, None, "n/a"])
def test_a_malformed_list_of_units_is_blamed_rather_than_a_unit(write, untouched, position):
    folder = write(["a"])
    (folder / LISTING).write_text(json.dumps([{"position": position, "storage_unit_id": "A"}]))
    with pytest.raises(headrace.CorruptDataError, match=LISTING):
        tq.load_checkpoint(folder)
