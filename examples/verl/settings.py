"""verl's settings, as on its command line."""

from pathlib import Path

POLICY_MODEL = "distilbert/distilgpt2"
STEPS = 12

# verl waits for closed groups with Headrace's change feed. Without these two, it polls.
SAMPLER = {
    "trainer.v1.sampler.custom_sampler.path": "pkg://headrace.verl",
    "trainer.v1.sampler.custom_sampler.name": "replay_buffer",
}

# Rollout runs ahead in a worker of its own, and gets its weights through Headrace.
ASYNCHRONOUS = {
    "trainer.v1.trainer_mode": "separate_async",
    "trainer.v1.separate_async.parameter_sync_step": 1,
    # No prompt is dropped or overtaken by more than a step.
    "trainer.v1.sampler.max_off_policy_strategy": "wait",
    "trainer.v1.sampler.max_off_policy_threshold": 2,
    "actor_rollout_ref.hybrid_engine": False,
    "actor_rollout_ref.rollout.nnodes": 1,
    "actor_rollout_ref.rollout.checkpoint_engine.backend": "headrace",
    "actor_rollout_ref.rollout.checkpoint_engine.custom_backend_module": "headrace.verl",
}

GRPO = {
    "algorithm.adv_estimator": "grpo",
    "data.train_batch_size": 4,
    "data.max_prompt_length": 16,
    "data.max_response_length": 8,
    "data.seed": 1,
    "actor_rollout_ref.actor.optim.lr": 5e-5,
    "actor_rollout_ref.actor.ppo_mini_batch_size": "${data.train_batch_size}",
    # The model knows no chat.
    "actor_rollout_ref.model.custom_chat_template": "'{{ messages[0].content }}'",
    "actor_rollout_ref.rollout.n": 8,
    "actor_rollout_ref.rollout.seed": "${data.seed}",
    "actor_rollout_ref.rollout.temperature": 0.8,
    "reward.custom_reward_function.path": "pkg://task",
    "trainer.val_before_train": False,
    "trainer.save_freq": 4,
    "trainer.max_actor_ckpt_to_keep": 2,
    "trainer.logger": "[file]",
}

# The plug-ins, and one process of each kind.
ON_A_CPU = {
    "trainer.device": "cpu",
    "trainer.n_gpus_per_node": 1,
    "actor_rollout_ref.actor.use_dynamic_bsz": True,
    "actor_rollout_ref.rollout.name": "cpu",
    "actor_rollout_ref.rollout.tensor_model_parallel_size": 1,
    "actor_rollout_ref.rollout.agent.num_workers": 1,
    "+actor_rollout_ref.model.override_config.attn_implementation": "sdpa",
    "reward.num_workers": 1,
    "data.dataloader_num_workers": 0,
    "transfer_queue.backend.SimpleStorage.num_data_storage_units": 1,
    "ray_kwargs.ray_init.num_cpus": 16,
    "+ray_kwargs.ray_init.num_gpus": 2,
    "+ray_kwargs.ray_init.address": "local",
}


def quoted(path: Path | str) -> str:
    """Otherwise Hydra takes a comma or a bracket for its own syntax."""
    return "'{}'".format(str(path).replace("'", r"\'"))


def files(folder: Path, model: str) -> dict[str, str]:
    return {
        "actor_rollout_ref.model.path": quoted(model),
        "data.train_files": quoted(folder / "prompts.jsonl"),
        "data.val_files": "${data.train_files}",
        "trainer.default_local_dir": quoted(folder / "checkpoints"),
        "hydra.run.dir": quoted(folder),
    }


def data_folder(path: Path) -> dict[str, str]:
    return {"+transfer_queue.backend.SimpleStorage.data_dir": quoted(path)}
