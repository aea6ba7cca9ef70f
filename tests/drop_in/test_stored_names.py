"""Pickles name modules, classes and functions. Those that the first release wrote still open."""

import pickle
import subprocess
import sys

import pytest

import transfer_queue as tq
from drop_in.pickles1 import make
from support.waiting import PATIENCE


@pytest.fixture
def stored():
    return pickle.loads(make.FILE.read_bytes())


def test_its_objects_come_back_whole(stored):
    assert stored["legacy_batch"] == make.legacy_batch()
    assert [sample.global_index for sample in stored["samples"]] == [4, 5]
    assert stored["server_info"].to_dict() == make.server_info().to_dict()
    assert stored["message"] == make.message()
    encoder, decoder = stored["coders"]
    assert decoder.decode(encoder.encode({"n": 1})) == {"n": 1}
    assert (stored["snapshot"].keys_mapping, stored["snapshot"].get_custom_meta([0])) == ({"a": 0}, {0: {"n": 1}})


def test_its_samplers_keep_their_batches_and_their_promises(stored):
    samplers = stored["samplers"]
    assert [it.save_checkpoint() for it in samplers] == [it.save_checkpoint() for it in make.used_samplers()]
    assert [make.sample(it, [], rank=0, batch_index=0) for it in samplers] == [[0, 1]] * 3
    assert make.sample(samplers[2], range(2, 8), rank=0, batch_index=1) == [4, 5]
    assert make.sample(samplers[2], [], rank=1, batch_index=0) == [2, 3]


def test_functions_keep_their_names(stored):
    functions = [tq.kv_put, tq.async_kv_put, tq.TransferQueueClient.put, tq.TransferQueueClient.async_put]
    assert stored["functions"] == pickle.loads(pickle.dumps(functions)) == functions


@pytest.mark.parametrize("name", ["_server_info\nZMQServerInfo", "_legacy.messages\nZMQMessage"])
def test_a_pickle_may_be_the_first_to_import_the_package(name):
    program = "import pickle, sys; print(pickle.load(sys.stdin.buffer).__name__)"
    pickled = f"ctransfer_queue.{name}\n.".encode()
    ran = subprocess.run([sys.executable, "-c", program], input=pickled, capture_output=True, timeout=PATIENCE)
    assert ran.stdout.decode().strip() == name.split()[1], ran.stderr
