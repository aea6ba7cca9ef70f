"""Registers what stands in for the GPU. verl imports this in each of its processes, by `VERL_USE_EXTERNAL_MODULES`."""

import importlib
import os

import torch.distributed
from cpu_platform import CpuPlatform
from verl.plugin.platform import set_platform

set_platform(CpuPlatform())

# These read the platform when they are imported.
from verl.workers.rollout.base import _ROLLOUT_REGISTRY  # noqa: E402
from verl.workers.rollout.replica import RolloutReplicaRegistry  # noqa: E402

RolloutReplicaRegistry.register("cpu", lambda: importlib.import_module("rollout").Replica)
_ROLLOUT_REGISTRY["cpu", "async"] = "rollout.WeightLoader"

if "WG_BACKEND" in os.environ:
    # In a worker. verl would ask for one backend for the CPU and one for the device, and torch refuses a CPU twice.
    torch.distributed.init_process_group("gloo", store=torch.distributed.HashStore(), rank=0, world_size=1)
    importlib.import_module("engine")
