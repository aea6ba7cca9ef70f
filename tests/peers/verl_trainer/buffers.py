"""Replay buffers as verl's trainers build them, and rows as its agent loop writes them. This imports verl."""

import copy
import functools

import hydra
import torch
from omegaconf import OmegaConf
from tensordict import TensorDict
from verl.trainer.ppo.v1 import get_trainer_cls

import transfer_queue as tq

SAMPLER = {"trainer.v1.sampler.custom_sampler": {"path": "pkg://headrace.verl", "name": "replay_buffer"}}
ASYNCHRONOUS = {"trainer.v1.trainer_mode": "colocate_async"}


@functools.cache
def defaults():
    with hydra.initialize_config_module("verl.trainer.config", version_base=None):
        return hydra.compose("ppo_trainer", ["algorithm.adv_estimator=grpo"])


def configure(settings):
    config = copy.deepcopy(defaults())
    for name, value in settings.items():
        OmegaConf.update(config, name, value, force_add=True)
    return config


def build_buffer(settings, refill=None):
    config = configure(settings)

    class Trainer(get_trainer_cls(config.trainer.v1.trainer_mode)):
        def _add_prompts_to_generate(self, count):
            return refill(count)

    return Trainer(config).replay_buffer


def submit(uids, step, partition="train"):
    tags = [{"is_prompt": True, "status": "pending", "global_steps": step}] * len(uids)
    tq.kv_batch_put(uids, partition, tags=tags)


def set_status(uid, status, partition="train"):
    tq.kv_put(uid, partition, tag={"status": status})


def write_session(uid, session, rewards, partition="train"):
    """A row for each reward. Returns their keys."""
    keys = [f"{uid}_{session}_{index}" for index in range(len(rewards))]
    fields = TensorDict({"rm_scores": torch.tensor(rewards, dtype=torch.float32)[:, None]}, len(keys))
    tag = {"status": "success", "seq_len": session + 1, "global_steps": 1}
    tq.kv_batch_put(keys, partition, fields, [tag] * len(keys))
    return keys
