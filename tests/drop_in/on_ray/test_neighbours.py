"""A deployment beside a framework's settings, Ray's killers, and a user at a terminal."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import ray
from ray.core.generated.gcs_pb2 import ActorTableData

import headrace.ray
import transfer_queue as tq
from headrace._ray import lasting_port
from on_ray.actors import actor, actor_names, kill_process_of
from support.ports import lasting_address
from support.waiting import PATIENCE, wait_until
from support.watching import watch
from transfer_queue._wiring.actors import _without_original
from transfer_queue.controller import TransferQueueController
from transfer_queue.storage.simple_storage import SimpleStorageUnit

UNIT = "TransferQueueStorageUnit#0"
# The command with another default address, since a developer's own server may listen at the real one.
WITH_ANOTHER_DEFAULT = """
import os, sys
from headrace import __main__, _native

default, assumed = sys.argv.pop(1), _native.assumed_address
_native.assumed_address = lambda line: assumed(line) and os.environ.setdefault("HEADRACE_ADDRESS", default)
__main__.main()
"""


@pytest.fixture
def default_address():
    """Nothing listens there."""
    with lasting_address() as address:
        yield address


@pytest.fixture
def run_command(default_address):
    command = [sys.executable, "-c", WITH_ANOTHER_DEFAULT, default_address]
    return lambda *arguments: subprocess.run([*command, *arguments], capture_output=True, text=True)


def ask(handle, question):
    return ray.get(handle.__ray_call__.remote(lambda _: question()), timeout=PATIENCE)


def test_a_default_runtime_environment_does_not_install_transferqueue_for_the_actors(monkeypatch):
    # Without an index, an attempt to install it fails at once.
    environment = {"pip": ["TransferQueue==0.1.11"], "env_vars": {"PIP_NO_INDEX": "1"}}
    for kind in (TransferQueueController, SimpleStorageUnit):
        monkeypatch.setattr(kind, "options", lambda real=kind.options, **it: real(**{"runtime_env": environment, **it}))
    tq.init()
    tq.kv_put("a", "train", {"x": "kept"})
    assert list(tq.kv_batch_get("a", "train")["x"]) == ["kept"]
    for name in actor_names():
        given = ask(actor(name), lambda: dict(ray.get_runtime_context().runtime_env))
        assert ("pip" in given, given["env_vars"]["PIP_NO_INDEX"]) == (False, "1")


@pytest.mark.parametrize("installer", ["pip", "uv"])
def test_only_transferqueue_is_taken_out_of_a_runtime_environment(installer, tmp_path):
    others = ["headrace[transfer-queue]", "transfer-queue-tools", "/TransferQueue/numpy-2.0-py3-none-any.whl"]
    originals = [
        "transferqueue",
        "TransferQueue[mooncake]>=0.1.9",
        "TransferQueue @ git+https://example.invalid/fork.git@b266d39",
        "git+https://example.invalid/TransferQueue.git@b266d39",
        "/wheels/transferqueue-0.1.11-py3-none-any.whl",
    ]
    (file := tmp_path / "requirements.txt").write_text("\n".join(originals + others))
    for given in (originals + others, {"packages": originals + others}, str(file)):
        assert _without_original({installer: given})[installer]["packages"] == others


def test_a_unit_is_not_offered_first_when_memory_runs_out_and_is_still_restarted():
    def score():
        return Path("/proc/self/oom_score_adj").read_text()

    tq.init()
    first = actor(UNIT)
    # Ray's monitor kills all that Ray would restart before anything that it would not.
    assert ActorTableData.FromString(ray._private.state.state.get_actor_info(first._actor_id)).max_restarts == 0
    assert [ask(handle, score) for handle in (first, actor())] == [score()] * 2
    units = tq.get_client()._native.units
    dead = units().wait()
    kill_process_of(first)
    wait_until(lambda: headrace._ray.find_actor(UNIT, "transfer_queue") not in (None, first))
    wait_until(lambda: units().wait() not in ([], dead))
    tq.kv_put("a", "train", {"x": "new"})
    assert list(tq.kv_batch_get("a", "train")["x"]) == ["new"]


def test_commands_find_a_deployment_with_no_address_or_token(run_command, monkeypatch):
    monkeypatch.setenv("RAY_ADDRESS", ray.get_runtime_context().gcs_address)
    # As from another host, which needs the token.
    monkeypatch.setenv("HEADRACE_TRANSPORT", "tcp")
    assert "HEADRACE_TOKEN" not in os.environ
    tq.init()
    tq.kv_put("a", "train", {"x": 1})
    assert "train" in watch("top", "--interval", "0.05", run=run_command)

    with headrace.ray.start("run 7", memory="8MiB") as deployment:
        refusal = run_command("show", "train")
        assert refusal.returncode == 1
        assert refusal.stderr.endswith("set HEADRACE_RAY_DEPLOYMENT to one of 'run 7', 'transfer_queue'\n")
        monkeypatch.setenv("HEADRACE_RAY_DEPLOYMENT", "run 7")
        status = json.loads(watch("status", "--json", run=run_command))
        assert (status["address"], [unit["error"] for unit in status["units"]]) == (deployment.address, [None])


def test_ports_that_are_chosen_together_differ():
    assert [len({lasting_port() for _ in range(64)}) for _ in range(20)] == [64] * 20


def test_a_command_does_not_guess_among_ray_clusters(run_command, processes, monkeypatch):
    monkeypatch.delenv("RAY_ADDRESS", raising=False)
    # Ray finds clusters by the command lines of their raylets.
    processes.start("bash", "-c", "exec -a raylet sh -c 'echo; read line' - --gcs-address=127.0.0.1:1").read_line()
    refusal = run_command("drain", "1")
    assert refusal.returncode == 1
    choices = refusal.stderr.partition("several Ray clusters; set RAY_ADDRESS to one of ")[2].strip().split(", ")
    assert {"127.0.0.1:1", ray.get_runtime_context().gcs_address} <= set(choices)


def test_only_a_command_that_names_no_source_asks_ray_and_a_dead_cluster_is_named(
    run_command, default_address, monkeypatch
):
    asking = ["top", "status --json", "show train", "export train rows.jsonl", "drain 1"]
    others = ["top 127.0.0.1:7733", "show train --checkpoint saved", "top --help", "show", "replay trace", "doctor"]
    assumed = [line for line in asking + others if headrace._native.assumed_address(["headrace", *line.split()])]
    assert assumed == asking
    assert headrace._native.assumed_address(["headrace", "status"]) == "127.0.0.1:7733"
    with lasting_address() as cluster:
        monkeypatch.setenv("RAY_ADDRESS", cluster)
        cause = f"headrace: no server is at {default_address}, and no Ray cluster answers at {cluster}\n"
        assert run_command("status").stderr == cause
    monkeypatch.setenv("HEADRACE_ADDRESS", "127.0.0.1:7733")
    assert headrace._native.assumed_address(["headrace", "top"]) is None
