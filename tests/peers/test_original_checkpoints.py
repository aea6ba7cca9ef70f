"""A run that the original saved goes on in Headrace just as it went on there."""

import pickle
import sys
import tempfile

import pytest

import headrace
import transfer_queue as tq
from peers import checkpoint_scenario as scenario
from peers.isolation import LAUNCHER, execute
from support.equality import assert_identical

pytestmark = pytest.mark.timeout(900)


@pytest.fixture(scope="module")
def saved(original, tmp_path_factory):
    folder = tmp_path_factory.mktemp("original")
    # The name is short because Ray puts Unix sockets far below it.
    with tempfile.TemporaryDirectory(prefix="", ignore_cleanup_errors=True) as scratch:
        command = [sys.executable, LAUNCHER, scenario.__file__, str(folder)]
        variables = {"PYTHONPATH": str(original), "RAY_raylet_start_wait_time_s": "120"}
        status = execute(command, scratch, folder / "log", 600, **variables)
    assert status == 0, (folder / "log").read_text()
    assert len(list(folder.glob("three_units/simple_storage/*.pkl"))) == 3
    assert list(folder.glob("offloaded/simple_storage/*.blobs/*.bin"))
    return folder


@pytest.mark.parametrize("name", scenario.SAMPLERS)
@pytest.mark.parametrize("is_subclass", [False, True])
def test_the_run_goes_on_alike(saved, monkeypatch, name, is_subclass):
    sampler = scenario.SAMPLERS[name]()
    if is_subclass:
        sampler.__class__ = type("Own", (type(sampler),), {})
    with headrace.serve("64MiB") as server:
        monkeypatch.setenv("HEADRACE_ADDRESS", server.address)
        tq.init({"controller": {"sampler": sampler, "polling_mode": True}})
        try:
            tq.load_checkpoint(saved / name)
            assert_identical(scenario.second_half(), pickle.loads((saved / f"{name}.seen").read_bytes()))
        finally:
            tq.close()
