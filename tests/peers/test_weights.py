"""Weights of a pretrained model, and weights under verl."""

import sys
import tempfile
from pathlib import Path

import pytest
import torch
from transformers import AutoModelForCausalLM

import headrace
from peers.isolation import LAUNCHER, execute
from peers.suites import fetch_tied_model, fetch_verl
from support.meters import metering


def test_a_pretrained_model_with_tied_weights_gives_the_same_logits():
    trained = AutoModelForCausalLM.from_pretrained(fetch_tied_model())
    fresh, ids = AutoModelForCausalLM.from_config(trained.config).eval(), torch.arange(1000, 1016)[None]
    assert trained.lm_head.weight is trained.transformer.wte.weight
    assert not fresh(ids).logits.equal(trained(ids).logits)
    with headrace.serve("1GiB") as server, headrace.connect(server.address) as client:
        client.weights("policy").publish(trained.state_dict(), version=7)
        assert client.weights("policy").load_into(fresh, newer_than=6) == 7
        with metering(server.address) as meter:
            assert meter.used() == sum(tensor.nbytes for tensor in trained.parameters())
    assert fresh(ids).logits.equal(trained(ids).logits)
    assert fresh.lm_head.weight is fresh.transformer.wte.weight


@pytest.mark.timeout(900)
def test_two_settings_switch_verls_transfer(tmp_path):
    # The name is short because Ray puts Unix sockets far below it.
    with tempfile.TemporaryDirectory(prefix="", ignore_cleanup_errors=True) as scratch:
        command = [sys.executable, LAUNCHER, str(Path(__file__).with_name("verl_transfer.py"))]
        variables = {
            "PYTHONPATH": str(fetch_verl()),
            "GLOO_SOCKET_IFNAME": "lo",
            "HEADRACE_DATA_DIR": str(tmp_path / "rows"),
        }
        status = execute(command, scratch, tmp_path / "log", 600, RAY_raylet_start_wait_time_s="120", **variables)
    log = (tmp_path / "log").read_text()
    assert (status, "transfers are verified" in log) == (0, True), log
    assert not (tmp_path / "rows").exists(), "the folder is for the deployment that has the samples"
