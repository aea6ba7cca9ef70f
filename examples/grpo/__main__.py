"""Teach a small language model to write positive text with GRPO, in three processes joined by Headrace."""

import argparse
import os
import sys
from collections.abc import Callable
from statistics import fmean

from settings import BATCH_ROWS, GROUP_SIZE, POLICY_MODEL, REWARD_MODEL, STEPS
from stages import running_stages

import headrace


def download_models() -> None:
    os.environ.update(HF_HUB_DISABLE_PROGRESS_BARS="1", HF_HUB_VERBOSITY="error")
    from huggingface_hub import snapshot_download  # reads those settings when imported

    for model in (POLICY_MODEL, REWARD_MODEL):
        snapshot_download(model, allow_patterns=["*.json", "*.txt", "model.safetensors"], ignore_patterns="*/*")


def report(address: str, steps: int, exit_if_failed: Callable[[], None]) -> list[float]:
    """Print each batch once it has been trained on, and return the mean reward of every step."""
    rewards: list[float] = []
    with headrace.connect(address) as client:
        train = client.partition("train")
        # Rows are cleared once their last task is done with them.
        train.set_lifetime(tasks=["update", "report"])
        client.partition("weights").set_lifetime(tasks=["rollout"])
        while True:
            exit_if_failed()
            try:
                batch = train.take("report", ["text", "reward", "kl"], rows=BATCH_ROWS, timeout=1)
            except headrace.DeadlineError:
                continue  # a short wait, so that a failed stage is soon noticed
            except headrace.DrainedError:
                return rewards
            with batch:
                rewards.append(fmean(batch.data["reward"]))
                step, kl, bar = len(rewards), fmean(batch.data["kl"]), "#" * round(40 * rewards[-1])
                print(f"step {step:3}/{steps}  reward {rewards[-1]:.2f}  kl {kl:.2f}  {bar}", flush=True)
                if step in (1, steps):
                    for text in batch.data["text"][::GROUP_SIZE]:
                        print(f"    {text!a}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python examples/grpo", description=__doc__)
    parser.add_argument("--steps", type=int, default=STEPS, help="training steps (default: %(default)s)")
    steps = parser.parse_args().steps
    if steps < 1:
        parser.error("--steps must be at least 1")

    print(f"Loading {POLICY_MODEL} and {REWARD_MODEL}", flush=True)
    download_models()
    with headrace.serve(memory="2GiB") as server, running_stages(server.address, steps) as exit_if_failed:
        rewards = report(server.address, steps, exit_if_failed)
    few = max(1, min(5, steps // 2))
    print(f"Mean reward: {fmean(rewards[:few]):.2f} in the first {few} steps, {fmean(rewards[-few:]):.2f} in the last")


if __name__ == "__main__":
    try:
        main()
    except KeyboardInterrupt:
        sys.exit(130)
