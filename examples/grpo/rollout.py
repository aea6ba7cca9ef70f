"""Rollout: sample a group of completions for each prompt."""

from math import inf

import torch
from policy import load_policy, sample
from settings import GROUP_SIZE, MAX_STALENESS, POLICY_MODEL, PROMPTS, SEED
from transformers import AutoTokenizer

import headrace


def run(address: str, steps: int, resumed: int) -> None:
    """`resumed` is the step of the checkpoint that the job starts from, or 0."""
    policy = load_policy()
    tokenizer = AutoTokenizer.from_pretrained(POLICY_MODEL)
    prompt_ids = torch.tensor(tokenizer(PROMPTS).input_ids).repeat_interleave(GROUP_SIZE, dim=0)

    with headrace.connect(address) as client:
        train, weights = client.partition("train"), client.weights("policy")
        # A put is atomic and the marks keep the newest rows stored, so those tell where a killed job had got to.
        first_step = max((tag["step"] for tag in train.list().values()), default=0) + 1
        torch.manual_seed(SEED + first_step - 1)
        version = 0  # the number of updates that these weights have had
        for step in range(first_step, steps + 1):
            # Run ahead, so that this batch is sampled while the previous one is trained on, but not too far.
            if (oldest := step - 1 - MAX_STALENESS) > version:
                # `newer_than` would give fresher weights. An exact version makes the run repeatable.
                version = max(oldest, resumed)
                weights.load_into(policy.transformer.h, version=version, timeout=inf)
            ids, log_probs = sample(policy, prompt_ids)
            train.put(
                {"ids": ids, "text": tokenizer.batch_decode(ids), "rollout_log_probs": log_probs},
                keys=[f"{step}-{row}" for row in range(len(ids))],
                groups=[f"{step}: {prompt}" for prompt in PROMPTS for _ in range(GROUP_SIZE)],
                tags=[{"step": step, "version": version}] * len(ids),
            )
        train.seal()  # the other stages end once they have had every row
