"""Update: take one GRPO step per batch of whole groups that are fresh enough, and publish the new weights."""

from statistics import fmean

import torch
from policy import Policy
from settings import BATCH_ROWS, CLIP_RANGE, GROUP_SIZE, LEARNING_RATE, MAX_STALENESS

import headrace

FIELDS = ["prompt", "ids", "is_sampled", "log_probs", "reward"]


def clear_stale(train: headrace.Partition, oldest: int) -> None:
    """A group with a stale row will never be taken, and would hold its place under the limit for ever."""
    if stale := {tag["question"] for tag in train.list(where={"version": {"<": oldest}}).values()}:
        train.clear(groups=stale)
        print(f"dropped as stale: questions {sorted(stale)}", flush=True)


def next_batch(train: headrace.Partition, oldest: int) -> headrace.Batch | None:
    fresh = {"version": {">=": oldest}}
    while True:
        clear_stale(train, oldest)
        try:
            return train.take("update", FIELDS, BATCH_ROWS, group_size=GROUP_SIZE, where=fresh, jagged=True, timeout=1)
        except headrace.DeadlineError:
            continue  # a short wait, since a worker with old weights can make more groups stale meanwhile
        except headrace.DrainedError:
            clear_stale(train, oldest)
            return None


def grpo_loss(policy: Policy, batch: headrace.Batch) -> torch.Tensor:
    rewards = torch.tensor(batch["reward"]).view(-1, GROUP_SIZE)  # a group's rows come side by side
    advantages = (rewards - rewards.mean(dim=1, keepdim=True)) / (rewards.std(dim=1, keepdim=True) + 1e-4)
    advantages = advantages.flatten().repeat_interleave(batch["log_probs"].offsets().diff())  # one for each token
    log_probs = policy.log_probs(batch["prompt"].unbind(), batch["ids"].unbind(), batch["is_sampled"].unbind())
    ratio = (log_probs - batch["log_probs"].values()).exp()
    return -torch.minimum(ratio * advantages, ratio.clamp(1 - CLIP_RANGE, 1 + CLIP_RANGE) * advantages).mean()


def report(batch: headrace.Batch, version: int) -> float:
    reward, turns = fmean(batch["reward"]), fmean(tag["turns"] for tag in batch.tags)
    lag, bar = version - min(tag["version"] for tag in batch.tags), "#" * round(40 * reward)
    print(f"step {version + 1:3}  reward {reward:.2f}  turns {turns:.1f}  staleness {lag}  {bar}", flush=True)
    return reward


def run(address: str) -> None:
    policy = Policy()
    optimizer = torch.optim.Adam(policy.blocks.parameters(), lr=LEARNING_RATE, fused=True)
    version, rewards = 0, []

    with headrace.connect(address) as client:
        train, weights = client.partition("train"), client.weights("policy")
        while batch := next_batch(train, oldest=version - MAX_STALENESS):
            with batch:
                optimizer.zero_grad()
                grpo_loss(policy, batch).backward()
                torch.nn.utils.clip_grad_norm_(policy.blocks.parameters(), max_norm=1.0)
                optimizer.step()
                rewards.append(report(batch, version))
                version += 1
                weights.publish(policy.blocks.state_dict(), version, keep=1)

    few = max(1, min(5, len(rewards) // 2))
    print(f"Mean reward: {fmean(rewards[:few]):.2f} in the first {few} steps, {fmean(rewards[-few:]):.2f} in the last")
