"""Update: take one GRPO step per batch and publish the new weights."""

import torch
from policy import completion_log_probs, load_policy
from settings import BATCH_ROWS, CLIP_RANGE, GROUP_SIZE, KL_WEIGHT, LEARNING_RATE, MAX_STALENESS

import headrace


def group_advantages(rewards: torch.Tensor) -> torch.Tensor:
    groups = rewards.view(-1, GROUP_SIZE)  # a group's rows come side by side
    return ((groups - groups.mean(dim=1, keepdim=True)) / (groups.std(dim=1, keepdim=True) + 1e-4)).view(-1, 1)


def run(address: str) -> None:
    policy = load_policy().requires_grad_(False)
    blocks = policy.transformer.h.requires_grad_(True)  # the embeddings, half of the weights, stay frozen
    optimizer = torch.optim.Adam(blocks.parameters(), lr=LEARNING_RATE, fused=True)
    fields = ["ids", "reward", "rollout_log_probs", "reference_log_probs"]

    with headrace.connect(address) as client:
        train, weights = client.partition("train"), client.partition("weights")
        bound = {">=": 0}  # the oldest weights whose samples are still fit to train on
        batches = train.stream("update", fields, rows=BATCH_ROWS, group_size=GROUP_SIZE, where={"version": bound})
        for version, batch in enumerate(batches, start=1):
            advantages = group_advantages(torch.from_numpy(batch.data["reward"]))
            log_probs = completion_log_probs(policy, batch.data["ids"])
            ratio = (log_probs - batch.data["rollout_log_probs"]).exp()
            gain = torch.minimum(ratio * advantages, ratio.clamp(1 - CLIP_RANGE, 1 + CLIP_RANGE) * advantages)
            drift = batch.data["reference_log_probs"] - log_probs
            kl = drift.exp() - drift - 1  # an estimate of the KL divergence that is never negative

            optimizer.zero_grad()
            (KL_WEIGHT * kl - gain).mean().backward()
            torch.nn.utils.clip_grad_norm_(blocks.parameters(), max_norm=1.0)
            optimizer.step()

            weights.put({"blocks": [blocks.state_dict()]}, tags=[{"version": version}])
            batch.put({"kl": kl.detach().mean(dim=1).numpy()})
            bound[">="] = version - MAX_STALENESS
