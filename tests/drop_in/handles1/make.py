"""Made the files beside it with the first release, which they stand for. They must never be made again."""

import os
import pickle
from pathlib import Path

import numpy
import torch
from tensordict import TensorDict

import headrace
import transfer_queue as tq

FOLDER = Path(__file__).parent
# That release let a float stand in for each of these in filters.
HASHES = [2**63 + 5, 2**63 + 900, numpy.uint64(2**63 + 6), -(2**70) - 1, -(2**70)]


def columns():
    ids = torch.nested.as_nested_tensor([torch.arange(2), torch.arange(3)], layout=torch.jagged)
    return TensorDict({"ids": ids, "reward": torch.tensor([0.5, 1.5])}, batch_size=2)


def main():
    with headrace.serve("64MiB") as server, headrace.connect(server.address) as client:
        os.environ["HEADRACE_ADDRESS"] = server.address
        client.partition("hashed").put(keys=list("abcde"), tags=[{"h": value} for value in HASHES])
        tq.init()
        batch = tq.get_client().put(columns(), partition_id="indexed")
        batch.set_extra_info("step", 7)
        batch.update_custom_meta([{"score": 1}, {"score": 2}])
        keys = tq.kv_batch_put(["a", "b"], "keyed", columns(), [{"step": 1}, {"step": 2}])
        handles = {"batch": batch, "sample": batch.samples[1], "keys": keys}
        (FOLDER / "handles.pickle").write_bytes(pickle.dumps(handles))
        tq.save_checkpoint(FOLDER / "folder", metadata={"step": 7})
        tq.close()


if __name__ == "__main__":
    main()
