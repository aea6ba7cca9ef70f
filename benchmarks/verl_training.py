"""Runs `examples/verl` with one seed on TransferQueue and on Headrace: what it trains on, and its time on data.

PYTHONPATH=tests python benchmarks/verl_training.py
"""

import argparse
import re
import sys
import tempfile
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

from verdicts import judge, spread

from peers.suites import fetch_original
from peers.verl_trainer.runs import read_history, run_example

HERE = Path(__file__).resolve().parent
THEIRS, DROP_IN, WITH_SAMPLER = "TransferQueue", "Headrace", "Headrace with its sampler"


class Call(NamedTuple):
    start: float
    end: float
    name: str
    process: str


def split_steps(log: str) -> list[list[Call]]:
    """In each step verl's trainer clears twice: the prompts when it has its batch, and the rows at the end."""
    calls = sorted(Call(float(start), float(end), *rest) for start, end, *rest in map(str.split, log.splitlines()))
    ends = [number + 1 for number, call in enumerate(calls) if call.name == "kv_clear"][1::2]
    return [calls[start:end] for start, end in zip([0, *ends], ends, strict=False)]


def seconds_in_calls(step: list[Call], of_agent_loop: bool) -> float:
    """For how long a call of the agent loop, or else of another process, was under way. Waits for rollout are not."""
    agent_loop = next(call.process for call in step if call.name == "close")
    seconds = reached = 0.0
    for start, end, name, process in step:
        if (process == agent_loop) == of_agent_loop and name != "wait" and end > reached:
            seconds, reached = seconds + end - max(start, reached), end
    return seconds


def seconds_to_notice(step: list[Call]) -> float:
    """From the call that closes the last group until the trainer has its batch."""
    closing = max(call.start for call in step if call.name == "close")
    return next(call.end for call in step if call.name == "kv_clear") - closing


def run(side: str, steps: int, options: list[str]) -> tuple[list[dict[str, Any]], list[float]]:
    """Prints the times, and returns the updates and the rewards."""
    with tempfile.TemporaryDirectory() as folder:
        log = Path(folder, "calls")
        output = run_example(
            *["--steps", steps, *([] if side == WITH_SAMPLER else ["--polling"]), *options],
            *[f"trainer.save_freq={steps}", f"trainer.default_local_dir={folder}"],
            paths=[HERE, fetch_original()] if side == THEIRS else [HERE],
            modules=["verl_probe"],
            VERL_PROBE_LOG=str(log),
        )
        calls, history = split_steps(log.read_text()), read_history(folder, steps)
    rewards, seconds = zip(*re.findall(r"reward (\S+) .* (\S+) s ", output), strict=True)
    assert len(calls) == len(history) == len(rewards) == steps
    # The first step connects, and the last one saves.
    print(f"{side}:")
    for whose, of_agent_loop in [("the trainer and its worker", False), ("the agent loop", True)]:
        milliseconds = (1e3 * seconds_in_calls(step, of_agent_loop) for step in calls[1:-1])
        print(f"  calls of {whose} {spread(milliseconds, '.0f')} ms")
    print(f"  until it has the batch {spread((1e3 * seconds_to_notice(step) for step in calls[1:-1]), '.1f')} ms")
    print(f"  a whole step {spread(map(float, seconds[1:-1]), '.1f')} s", flush=True)
    return history, [float(reward) for reward in rewards]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0], epilog="Other options go to the example.")
    parser.add_argument("--steps", type=int, default=8, help="at least 4 (default: %(default)s)")
    arguments, options = parser.parse_known_args()
    if (steps := arguments.steps) < 4:
        parser.error("--steps must be at least 4")
    theirs, rewards = run(THEIRS, steps, options)
    first, last = fmean(rewards[: steps // 4]), fmean(rewards[-(steps // 4) :])
    verdicts = [judge(f"  reward {first:.2f} in the first quarter, {last:.2f} in the last", "a rise", last > first)]
    for side in (DROP_IN, WITH_SAMPLER):
        ours, _ = run(side, steps, options)
        same = sum(a == b for a, b in zip(ours, theirs, strict=True))
        verdicts.append(judge(f"  the same tensors, loss and gradient norm in {same} steps", str(steps), same == steps))
    return 0 if all(verdicts) else 1


if __name__ == "__main__":
    sys.exit(main())
