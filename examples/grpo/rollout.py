"""Rollout: sample a group of completions for each prompt."""

import torch
from policy import load_policy, sample
from settings import GROUP_SIZE, MAX_STALENESS, POLICY_MODEL, PROMPTS, SEED
from transformers import AutoTokenizer

import headrace


def run(address: str, steps: int) -> None:
    policy = load_policy()
    tokenizer = AutoTokenizer.from_pretrained(POLICY_MODEL)
    prompt_ids = torch.tensor(tokenizer(PROMPTS).input_ids).repeat_interleave(GROUP_SIZE, dim=0)

    with headrace.connect(address) as client:
        train, weights = client.partition("train"), client.partition("weights")
        # A put is atomic and the marks keep the newest rows stored, so those tell where a killed job had got to.
        first_step = max((tag["step"] for tag in train.list().values()), default=0) + 1
        torch.manual_seed(SEED + first_step - 1)
        version = 0  # the number of updates that these weights have had
        for step in range(first_step, steps + 1):
            # Run ahead, so that this batch is sampled while the previous one is trained on, but not too far.
            while version < step - 1 - MAX_STALENESS:
                with weights.take("rollout", ["blocks"], rows=1) as batch:
                    policy.transformer.h.load_state_dict(batch.data["blocks"][0])
                    version = batch.tags[0]["version"]
            ids, log_probs = sample(policy, prompt_ids)
            train.put(
                {"ids": ids, "text": tokenizer.batch_decode(ids), "rollout_log_probs": log_probs},
                keys=[f"{step}-{row}" for row in range(len(ids))],
                groups=[f"{step}: {prompt}" for prompt in PROMPTS for _ in range(GROUP_SIZE)],
                tags=[{"step": step, "version": version}] * len(ids),
            )
        train.seal()  # the other stages end once they have had every row
