"""A user's first job, on an installed Headrace: the command, and both APIs on one partition."""

import os
import subprocess
import sys
from pathlib import Path

import torch
from tensordict import TensorDict

import headrace
import transfer_queue as tq


def check_files():
    for package in (headrace, tq):
        folder = Path(package.__file__).parent
        assert folder.is_relative_to(sys.prefix), f"{folder} is not the installed package"
        assert (folder / "py.typed").exists()


def run_step():
    ids, keys = torch.arange(32).view(4, 8), list("abcd")
    tq.init()
    tq.kv_batch_put(keys, "train", TensorDict({"ids": ids}, batch_size=4))
    with headrace.connect() as client:
        train = client.partition("train")
        train.seal()
        for batch in train.stream("reward", ["ids"], rows=2):
            batch.put({"reward": torch.stack([row.sum() for row in batch.data["ids"].unbind()])})
    assert torch.equal(tq.kv_batch_get(keys, "train", "reward")["reward"], ids.sum(1))
    tq.close()


check_files()
command = [Path(sys.prefix, "bin", "headrace"), "serve", "--listen", "127.0.0.1:0", "--memory", "64MiB"]
with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
    try:
        os.environ["HEADRACE_ADDRESS"] = server.stdout.readline().split()[-1]
        run_step()
    finally:
        server.terminate()
assert server.returncode == 0
print(f"Headrace {headrace.__version__} works in {sys.prefix}")
