"""The folder and the pickled handles that the first release wrote."""

import pickle
import shutil

import pytest

import headrace
import transfer_queue as tq
from drop_in.handles1 import make
from support.equality import assert_identical


@pytest.fixture(autouse=True)
def loaded(client, tmp_path):
    tq.load_checkpoint(shutil.copytree(make.FOLDER / "folder", tmp_path / "folder"))


def test_its_handles_reach_its_rows(client):
    handles = pickle.loads((make.FOLDER / "handles.pickle").read_bytes())
    batch, sample, keys = handles["batch"], handles["sample"], handles["keys"]
    assert_identical(dict(client.get_data(batch)), dict(make.columns()))
    assert (batch.extra_info, batch.get_all_custom_meta()) == ({"step": 7}, [{"score": 1}, {"score": 2}])
    assert sample.global_index == batch.global_indexes[1]
    assert_identical(dict(tq.kv_batch_get_by_meta(keys)), dict(make.columns()))
    assert keys.tags == [{"step": 1}, {"step": 2}]


def test_its_large_integers_compare_exactly(server):
    with headrace.connect(server.address) as client:
        hashed = client.partition("hashed")
        assert_identical([tag["h"] for tag in hashed.list().values()], make.HASHES)
        assert [list(hashed.list({"h": value})) for value in make.HASHES] == [[key] for key in "abcde"]
