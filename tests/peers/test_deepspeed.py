"""DeepSpeed itself, with Headrace in the place of its `async_io` module."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from support.processes import run_command

pytestmark = pytest.mark.timeout(900)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Holds what `io-tune` printed, and what came of training with that."""
    folder = tmp_path_factory.mktemp("zero")
    # No value is DeepSpeed's default, so one that it ignored would show.
    sweep = {"block_size": ["256K"], "queue_depth": [5], "io_parallel": [2]}
    (folder / "sweep.json").write_text(json.dumps(sweep | {"single_submit": [True], "sequential_requests": [True]}))
    tuned = run_command("io-tune", "--nvme-dir", folder, "--io-size", "1M", "--sweep-config", folder / "sweep.json")
    (folder / "aio.json").write_text(tuned.stdout)

    environment = {
        **os.environ,
        "DS_ACCELERATOR": "cpu",
        "RANK": "0",
        "LOCAL_RANK": "0",
        "WORLD_SIZE": "1",
        "GLOO_SOCKET_IFNAME": "lo",
        "TORCH_EXTENSIONS_DIR": str(folder / "compiled"),
        "TRITON_CACHE_DIR": str(folder / "triton"),
        "TORCHDYNAMO_DISABLE": "1",
    }
    script = Path(__file__).with_name("zero_training.py")
    subprocess.run([sys.executable, script, folder], env=environment, check=True, timeout=600)
    return folder


@pytest.fixture(scope="module")
def results(folder):
    return json.loads((folder / "results.json").read_text())


@pytest.mark.parametrize("run", ["swapped", "pipelined"])
def test_swapped_training_has_the_losses_of_training_in_memory(results, run):
    losses = results["in memory"]["losses"]
    assert losses == sorted(set(losses), reverse=True)
    assert results[run]["losses"] == losses


@pytest.mark.parametrize("run", ["swapped", "pipelined"])
def test_parameters_and_optimizer_went_through_headrace_at_each_step(results, run):
    later_steps = len(results[run]["losses"]) - 1
    # A weight is two bytes, and the optimizer has three floats for it.
    for kind, bytes_each in [("bfloat16params", 2), ("optimizer", 12)]:
        for method in ["async_pread", "async_pwrite"]:
            assert results[run]["traffic"][f"{method} {kind}"] >= later_steps * results["weights"] * bytes_each


def test_nothing_was_compiled(folder):
    assert list(folder.glob("compiled/**/*.*")) == []


def test_deepspeed_loads_every_setting_that_the_tuner_prints(folder, results):
    printed = json.loads((folder / "aio.json").read_text())["aio"]
    assert results["swapped"]["aio"] == {**printed, "use_gds": False}


def test_the_fast_checkpoint_writer_saves_through_the_handle(results):
    assert results["fast writer round trips"]
