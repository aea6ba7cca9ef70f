"""Update: take one GRPO step per batch and publish the new weights."""

from functools import partial
from pathlib import Path

import checkpoints
import torch
from policy import completion_log_probs, load_policy
from settings import BATCH_ROWS, CHECKPOINT_STEPS, CLIP_RANGE, GROUP_SIZE, KL_WEIGHT, LEARNING_RATE, MAX_STALENESS

import headrace


def group_advantages(rewards: torch.Tensor) -> torch.Tensor:
    groups = rewards.view(-1, GROUP_SIZE)  # a group's rows come side by side
    return ((groups - groups.mean(dim=1, keepdim=True)) / (groups.std(dim=1, keepdim=True) + 1e-4)).view(-1, 1)


def run(address: str, steps: int, folder: Path | None, version: int) -> None:
    """`version` is the step of the checkpoint to start from, or 0."""
    policy = load_policy().requires_grad_(False)
    blocks = policy.transformer.h.requires_grad_(True)  # the embeddings, half of the weights, stay frozen
    optimizer = torch.optim.Adam(blocks.parameters(), lr=LEARNING_RATE, fused=True)
    fields = ["ids", "reward", "rollout_log_probs", "reference_log_probs"]
    trained_on: list[str] = []  # the keys of all samples that have shaped these weights

    with headrace.connect(address) as client:
        train, weights = client.partition("train"), client.weights("policy")
        if folder and version:
            state = torch.load(checkpoints.path_of(folder, version))
            blocks.load_state_dict(state["blocks"])
            optimizer.load_state_dict(state["optimizer"])
            trained_on = state["trained_on"]
            weights.publish(blocks.state_dict(), version, keep=MAX_STALENESS + 1)

        bound = {">=": version - MAX_STALENESS}  # the oldest weights whose samples are still fit to train on
        batches = train.stream("update", fields, rows=BATCH_ROWS, group_size=GROUP_SIZE, where={"version": bound})
        for batch in batches:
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
            version += 1
            trained_on += batch.keys

            weights.publish(blocks.state_dict(), version, keep=MAX_STALENESS + 1)
            batch.put({"kl": kl.detach().mean(dim=1).numpy()})
            bound[">="] = version - MAX_STALENESS

            # Last in the loop's body, since a mark here counts this batch as done.
            if folder and (version % CHECKPOINT_STEPS == 0 or version == steps):
                state = {"blocks": blocks.state_dict(), "optimizer": optimizer.state_dict(), "trained_on": trained_on}
                checkpoints.save(train, folder, version, partial(torch.save, state))
