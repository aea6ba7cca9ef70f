"""Trains a small model with ZeRO-3 on the CPU: in memory, and then swapped through Headrace into the given folder.

It also has DeepSpeed load the given configuration, and save through its fast writer. The results go to a JSON file.
"""

import collections
import json
import sys
import unittest.mock
from pathlib import Path

import deepspeed
import torch
from deepspeed.io import FastFileWriter, FastFileWriterConfig
from deepspeed.ops.op_builder import AsyncIOBuilder

import headrace.deepspeed
import headrace.swap

WIDTH, STEPS = 1024, 4


def train(settings, parameter_offload=None, optimizer_offload=None):
    """The losses, and the `aio` settings as DeepSpeed understood them."""
    zero = {"stage": 3, "sub_group_size": WIDTH * WIDTH, "stage3_param_persistence_threshold": 0}
    zero |= {"stage3_max_reuse_distance": 0, "reduce_bucket_size": 2 * WIDTH * WIDTH}
    if parameter_offload:
        zero |= {"offload_param": parameter_offload, "offload_optimizer": optimizer_offload}
    configuration = {
        **settings,
        "train_micro_batch_size_per_gpu": 4,
        "bf16": {"enabled": True},
        "zero_optimization": zero,
        # DeepSpeed's own optimizer would have to be compiled.
        "zero_force_ds_cpu_optimizer": False,
    }
    torch.manual_seed(0)
    with deepspeed.zero.Init(config_dict_or_path=configuration):
        model = torch.nn.Sequential(*(torch.nn.Linear(WIDTH, WIDTH) for _ in range(3)))
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4)
    engine, *_ = deepspeed.initialize(model=model, optimizer=optimizer, config=configuration)
    inputs, targets = torch.randn(2, 4, WIDTH, generator=torch.Generator().manual_seed(1)).bfloat16()
    losses = []
    for _ in range(STEPS):
        loss = (engine(inputs).float() - targets).square().mean()
        engine.backward(loss)
        engine.step()
        losses.append(loss.item())
    return losses, engine.aio_config()


def count_traffic(folder):
    """Counts the bytes that Headrace's handles move, by direction and by DeepSpeed's folder."""
    traffic = collections.Counter()

    def counted(method):
        def call(handle, buffer, path, offset):
            if isinstance(path, str):
                traffic[f"{method.__name__} {Path(path).relative_to(folder).parts[2]}"] += buffer.nbytes
            return method(handle, buffer, path, offset)

        return call

    for name in ["async_pread", "async_pwrite"]:
        setattr(headrace.swap.aio_handle, name, counted(getattr(headrace.swap.aio_handle, name)))
    return traffic


def fast_writer_round_trips(path):
    # The writer loads a GPU-only module, for a method that is not called here.
    deepspeed.io.fast_file_writer.UtilsBuilder = unittest.mock.Mock()
    handle, state = AsyncIOBuilder().load().aio_handle(), {"weights": torch.randn(300_001)}
    staging = handle.new_cpu_locked_tensor(1 << 18, torch.empty(0, dtype=torch.uint8))
    writer = FastFileWriter(str(path), FastFileWriterConfig(dnvme_handle=handle, pinned_tensor=staging))
    torch.save(state, writer)
    writer.close()
    return torch.equal(torch.load(path)["weights"], state["weights"])


def main(folder):
    settings = json.loads((folder / "aio.json").read_text())
    # Its shared-memory collectives would be compiled too, and one rank needs none.
    deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False
    deepspeed.init_distributed(
        "gloo", auto_mpi_discovery=False, init_method=(folder / "rendezvous").as_uri(), rank=0, world_size=1
    )
    headrace.deepspeed.install()
    traffic = count_traffic(folder)

    results = {"in memory": {"losses": train(settings)[0]}}
    for name, is_pipelined in [("swapped", False), ("pipelined", True)]:
        offload = {"device": "nvme", "nvme_path": str(folder / name)}
        parameters = {**offload, "buffer_count": 8, "buffer_size": 2 * WIDTH * WIDTH, "max_in_cpu": 0}
        optimizer = {**offload, "buffer_count": 12, "pipeline_read": is_pipelined, "pipeline_write": is_pipelined}
        traffic.clear()
        losses, understood = train(settings, parameters, optimizer)
        results[name] = {"losses": losses, "traffic": dict(traffic), "aio": understood}
    results["fast writer round trips"] = fast_writer_round_trips(folder / "checkpoint.pt")
    results["weights"] = 3 * WIDTH * WIDTH
    (folder / "results.json").write_text(json.dumps(results))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
