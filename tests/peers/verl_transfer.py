"""verl's own manager and rollout workers move weights, with stand-ins for what needs a GPU."""

from types import SimpleNamespace

import ray
import torch
from verl.checkpoint_engine import CheckpointEngineManager, CheckpointEngineRegistry, CheckpointEngineWorker
from verl.single_controller.base import Worker
from verl.single_controller.base.decorator import Dispatch, register
from verl.single_controller.ray import RayClassWithInitArgs, RayResourcePool, RayWorkerGroup
from verl.utils.distributed import initialize_global_process_group_ray
from verl.utils.import_utils import import_external_libs
from verl.workers.config import CheckpointEngineConfig, RolloutConfig

SETTINGS = {"backend": "headrace", "custom_backend_module": "headrace.verl"}
ACTOR_RANKS = 2


def shard(rank, update):
    return torch.arange(1 << 20).add(rank + 10 * update).bfloat16()


class Actor(Worker):
    def __init__(self, config):
        super().__init__()
        initialize_global_process_group_ray(backend="cpu:gloo")
        import_external_libs(config.custom_backend_module)
        self.engine = CheckpointEngineRegistry.new(config.backend, is_master=self.rank == 0, bucket_size=1 << 20)
        self.updates = 0

    def gathered(self):
        """As with FSDP, each tensor takes all ranks. They share one buffer."""
        whole = torch.empty(ACTOR_RANKS, 1 << 20, dtype=torch.bfloat16)
        for layer in range(3):
            torch.distributed.all_gather([*whole], shard(self.rank, self.updates + layer))
            yield f"layer{layer}", whole

    @register(dispatch_mode=Dispatch.ONE_TO_ALL, blocking=False)
    async def update_weights(self, global_steps=None, mode=None):
        self.updates += 1
        return await self.engine.send_weights(self.gathered(), global_steps=global_steps)

    @register(dispatch_mode=Dispatch.DP_COMPUTE, blocking=False)
    def execute_checkpoint_engine(self, method, *arguments, **options):
        return getattr(self.engine, method)(*arguments, **options)


class Server:
    async def update_weights(self, weights, global_steps, wire_format):
        self.loaded = {name: tensor async for name, tensor in weights}


class Rollout(CheckpointEngineWorker):
    @register(dispatch_mode=Dispatch.ONE_TO_ALL)
    def loaded(self):
        return self.server_adapter.loaded


async def do_nothing(**_):
    pass


def start(kind, count, **arguments):
    pool = RayResourcePool([count], use_gpu=False, max_colocate_count=1, name_prefix=kind.__name__)
    return RayWorkerGroup(pool, RayClassWithInitArgs(ray.remote(kind), **arguments))


def main():
    ray.init()
    config = CheckpointEngineConfig(**SETTINGS)
    actor, rollout_config = (
        start(Actor, ACTOR_RANKS, config=config),
        RolloutConfig(name="vllm", checkpoint_engine=config),
    )
    rollout = start(Rollout, 1, rollout_config=rollout_config, model_config=None, server_adapter=Server())
    pauses = ["abort_all_requests", "release_kv_cache", "resume_kv_cache", "resume_generation"]
    replica = SimpleNamespace(workers=rollout.workers, **dict.fromkeys(pauses, do_nothing))
    manager = CheckpointEngineManager(config, actor, [replica])
    # verl's step may be absent, come twice, or go back.
    for update, step in enumerate([None, 5, 5, 2], 1):
        manager.update_weights(step)
        [loaded] = rollout.loaded()
        assert [*loaded] == ["layer0", "layer1", "layer2"]
        for layer, tensor in enumerate(loaded.values()):
            assert tensor.equal(torch.stack([shard(rank, update + layer) for rank in range(ACTOR_RANKS)]))
    print("transfers are verified")


if __name__ == "__main__":
    main()
