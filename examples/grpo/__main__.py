"""Teach a small language model to write positive text with GRPO, in three processes joined by Headrace."""

import argparse
import os
import sys
from collections.abc import Callable
from pathlib import Path
from statistics import fmean

import checkpoints
from settings import BATCH_ROWS, GROUP_SIZE, POLICY_MODEL, REWARD_MODEL, STEPS, TASKS
from stages import download_models, running_stages

import headrace


def report(train: headrace.Partition, steps: int, exit_if_failed: Callable[[], None]) -> list[float]:
    """Print each batch once it has been trained on, and return their mean rewards."""
    rewards: list[float] = []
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
            step, kl, bar = batch.tags[0]["step"], fmean(batch.data["kl"]), "#" * round(40 * rewards[-1])
            print(f"step {step:3}/{steps}  reward {rewards[-1]:.2f}  kl {kl:.2f}  {bar}", flush=True)
            if step in (1, steps):
                for text in batch.data["text"][::GROUP_SIZE]:
                    print(f"    {text!a}", flush=True)


def run(address: str, steps: int, folder: Path | None) -> list[float]:
    with headrace.connect(address) as client:
        if version := checkpoints.resume(client, folder) if folder else 0:
            print(f"Resuming from the checkpoint of step {version}", flush=True)
        # Rows are cleared once their last task is done with them, and no mark could bring them back.
        client.partition("train").set_lifetime(tasks=TASKS)
        stages = {
            "rollout": (address, steps, version),
            "reward": (address,),
            "update": (address, steps, folder, version),
        }
        with running_stages(stages) as exit_if_failed:
            return report(client.partition("train"), steps, exit_if_failed)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python examples/grpo", description=__doc__)
    parser.add_argument("--steps", type=int, default=STEPS, help="training steps (default: %(default)s)")
    parser.add_argument(
        "--data-dir",
        type=Path,
        default=os.environ.get("HEADRACE_DATA_DIR") or None,
        help="keep the samples and the model's checkpoints here; after a kill, the same command resumes",
    )
    arguments = parser.parse_args()
    steps, folder = arguments.steps, arguments.data_dir
    if steps < 1:
        parser.error("--steps must be at least 1")

    download_models(POLICY_MODEL, REWARD_MODEL)
    with headrace.serve(memory="2GiB", data_dir=folder / "samples" if folder else None) as server:
        rewards = run(server.address, steps, folder)
    if len(rewards) == steps:
        few = max(1, min(5, steps // 2))
        first, last = fmean(rewards[:few]), fmean(rewards[-few:])
        print(f"Mean reward: {first:.2f} in the first {few} steps, {last:.2f} in the last")


if __name__ == "__main__":
    try:
        main()
    except KeyboardInterrupt:
        sys.exit(130)
