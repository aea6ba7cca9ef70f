"""Rollout: sample a group of completions for each prompt."""

import torch
from policy import load_policy, sample
from settings import GROUP_SIZE, POLICY_MODEL, PROMPTS, SEED, TIMEOUT
from transformers import AutoTokenizer

import headrace


def run(address: str, steps: int) -> None:
    policy = load_policy()
    tokenizer = AutoTokenizer.from_pretrained(POLICY_MODEL)
    prompt_ids = torch.tensor(tokenizer(PROMPTS).input_ids).repeat_interleave(GROUP_SIZE, dim=0)
    torch.manual_seed(SEED)

    with headrace.connect(address) as client:
        train, weights = client.partition("train"), client.partition("weights")
        for step in range(steps):
            # Stay one update behind, so that this batch is sampled while the previous one is trained on.
            if step >= 2:
                with weights.take("rollout", ["blocks"], rows=1, timeout=TIMEOUT) as batch:
                    policy.transformer.h.load_state_dict(batch.data["blocks"][0])
                    batch.clear()
            ids, log_probs = sample(policy, prompt_ids)
            train.put({"ids": ids, "text": tokenizer.batch_decode(ids), "rollout_log_probs": log_probs})
