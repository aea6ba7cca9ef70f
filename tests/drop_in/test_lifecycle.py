"""Starting, attaching and closing without Ray."""

import os
import pickle
import subprocess
import sys

import pytest
from omegaconf import OmegaConf

import transfer_queue as tq
from support.child import exit_code, fork
from support.waiting import PATIENCE

EMBEDDED = """
import multiprocessing, os, sys
sys.modules["ray"] = None
import transfer_queue as tq

class Mine:
    pass

def child(method):
    assert tq.init() is None
    tq.kv_put(method, "train", {"x": Mine()})
    tq.close()

if __name__ == "__main__":
    assert tq.init().controller.polling_mode is False
    for method in ("fork", "spawn"):
        process = multiprocessing.get_context(method).Process(target=child, args=(method,))
        process.start()
        process.join()
        print(list(tq.kv_list("train")["train"]))
    print(type(tq.kv_batch_get("fork", "train")["x"][0]) is Mine)
    tq.close()
    print("HEADRACE_ADDRESS" in os.environ)
    try:
        tq.kv_list()
    except AssertionError:
        tq.init()
        print(tq.kv_list())
"""


def test_without_ray_the_server_is_embedded_and_children_attach(tmp_path):
    script = tmp_path / "embedded.py"
    script.write_text(EMBEDDED)
    finished = subprocess.run([sys.executable, script], capture_output=True, text=True, timeout=3 * PATIENCE)
    assert finished.stdout.splitlines() == ["['fork']", "['fork', 'spawn']", "True", "False", "{}"], finished.stderr


def test_the_first_configuration_is_laid_over_the_defaults_and_later_ones_are_ignored(server):
    config = tq.init(OmegaConf.create({"enable": True, "controller": {"polling_mode": "${enable}"}}))
    copied = pickle.loads(pickle.dumps(config))
    assert (copied.enable, copied.controller.polling_mode, copied.controller.sampler) == (
        True,
        True,
        "SequentialSampler",
    )
    client, later = tq.get_client(), {"controller": {"polling_mode": False}}
    assert (tq.init(), tq.init(later), tq.get_client()) == (None, later, client)
    assert not client.get_meta(["x"], 1, "train", task_name="update")


def test_a_process_that_only_attached_changes_no_setting_and_its_close_detaches(client, processes):
    def visit():
        tq.init({"controller": {"polling_mode": False}, "backend": {"SimpleStorage": {"total_storage_size": 1}}})
        tq.kv_batch_put(["a", "b"], "train", tags=[{}, {}])
        tq.close()

    assert processes.call(visit).hear() is None
    assert tq.kv_list() == {"train": {"a": {}, "b": {}}}
    assert not client.get_meta(["x"], 1, "train", task_name="update")


def test_a_forked_child_reads_and_leaves_its_parent_unharmed(client):
    def child():
        tq.init()
        assert tq.kv_batch_get("a", "train")["x"][0] == "value"
        tq.kv_put("a", "train", {"x": os.getpid()})
        tq.close()

    tq.kv_put("a", "train", {"x": "value"})
    pid = fork(child)
    assert exit_code(pid) == 0
    assert tq.kv_batch_get("a", "train")["x"][0] == pid


def test_the_key_api_attaches_by_itself(server):
    with pytest.raises(AssertionError, match="not initialized"):
        tq.get_client()
    assert tq.kv_list() == tq.get_client().kv_list() == {}


@pytest.mark.parametrize(
    ("conf", "error", "cause"),
    [
        ("text", TypeError, "DictConfig or a dict"),
        ({"backend": {"storage_backend": "Unknown"}}, ValueError, "Unknown"),
        ({"backend": {"SimpleStorage": {"ssd_offload": {"enabled": True}}}}, ValueError, "no path"),
    ],
)
def test_a_bad_configuration_is_refused(server, conf, error, cause):
    with pytest.raises(error, match=cause):
        tq.init(conf)
