"""Teach a small language model to write digits with verl's own GRPO trainer, on a CPU and on Headrace."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack
from importlib.util import find_spec
from pathlib import Path
from statistics import fmean
from typing import Any

import settings
import task

HERE = Path(__file__).resolve().parent
LOG_TAIL_LINES = 60


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python examples/verl", description=__doc__)
    parser.add_argument("--steps", type=int, default=settings.STEPS, help="training steps (default: %(default)s)")
    parser.add_argument("--asynchronous", action="store_true", help="sample while training, with weights by Headrace")
    parser.add_argument("--polling", action="store_true", help="use verl's own replay buffer, as TransferQueue needs")
    parser.add_argument("--model", default=settings.POLICY_MODEL, help="a name or a folder (default: %(default)s)")
    parser.add_argument(
        "--data-dir",
        type=Path,
        default=os.environ.get("HEADRACE_DATA_DIR") or None,
        help="keep the samples, verl's checkpoints and its log here; after a kill, the same command resumes",
    )
    parser.add_argument("overrides", nargs="*", metavar="SETTING=VALUE", help="more of verl's settings")
    arguments = parser.parse_args()
    if arguments.steps < 1:
        parser.error("--steps must be at least 1")
    return arguments


def locate_model(model: str) -> str:
    if Path(model).is_dir():
        return str(Path(model).resolve())
    from huggingface_hub import snapshot_download

    return snapshot_download(model, allow_patterns=["*.json", "*.txt", "*.safetensors"], ignore_patterns="*/*")


def environment(folder: Path) -> dict[str, str]:
    modules = filter(None, ["plugins", os.environ.get("VERL_USE_EXTERNAL_MODULES")])
    paths = filter(None, [str(HERE), os.environ.get("PYTHONPATH")])
    return {
        "OMP_NUM_THREADS": str(max(1, min(4, (os.cpu_count() or 1) // 2))),
        **os.environ,
        "PYTHONPATH": os.pathsep.join(paths),
        "VERL_USE_EXTERNAL_MODULES": ",".join(modules),
        "VERL_FILE_LOGGER_PATH": str(folder / "metrics.jsonl"),
        # At INFO, verl 0.9.1 fails in a message of its own if `hybrid_engine` is off.
        "VERL_LOGGING_LEVEL": "WARN",
        "HF_HUB_OFFLINE": "1",
        "HF_DATASETS_CACHE": str(folder / "datasets"),
        "RAY_USAGE_STATS_ENABLED": "0",
        # Despite its name, this keeps Ray on 127.0.0.1 on Linux too.
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        # The workers that Ray would start ahead lack verl's environment, and are never used.
        "RAY_prestart_worker_first_driver": "0",
        "RAY_enable_worker_prestart": "0",
        "GLOO_SOCKET_IFNAME": "lo",
    }


def train(folder: Path, overrides: list[str]) -> Iterator[dict[str, Any]]:
    """Run verl, and yield the metrics that it logs for each step."""
    log, metrics = folder / "verl.log", folder / "metrics.jsonl"
    task.write_prompts(folder / "prompts.jsonl")
    metrics.write_text("")
    command = [sys.executable, str(HERE / "launch.py"), *overrides]
    with (
        log.open("w") as output,
        subprocess.Popen(command, env=environment(folder), stdin=subprocess.PIPE, stdout=output, stderr=output) as verl,
    ):
        shown, status = 0, None
        while status is None:
            time.sleep(0.2)
            status = verl.poll()
            lines = metrics.read_text().split("\n")[shown:-1]
            shown += len(lines)
            logged = (json.loads(line)["data"] for line in lines)
            yield from (step for step in logged if "actor/loss" in step)  # validation has lines too
    if status:
        tail = log.read_text(errors="replace").splitlines()[-LOG_TAIL_LINES:]
        sys.exit("\n".join([*tail, f"verl failed with exit code {status}."]))


def main() -> None:
    arguments = parse_arguments()
    chosen = {**settings.GRPO, **settings.ON_A_CPU, "trainer.total_training_steps": arguments.steps}
    chosen |= {} if arguments.polling else settings.SAMPLER
    chosen |= settings.ASYNCHRONOUS if arguments.asynchronous else {}
    with ExitStack() as cleanup:
        if arguments.data_dir:
            folder = arguments.data_dir.resolve()
            folder.mkdir(parents=True, exist_ok=True)
            chosen |= settings.data_folder(folder / "samples")
        else:
            folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory()))
            chosen["trainer.save_freq"] = -1
        chosen |= settings.files(folder, locate_model(arguments.model))
        print(f"Starting verl with {find_spec('transfer_queue').origin}\nIt logs to {folder / 'verl.log'}", flush=True)
        rewards = []
        for step in train(folder, [*(f"{name}={value}" for name, value in chosen.items()), *arguments.overrides]):
            rewards.append(step["critic/score/mean"])
            figures = f"reward {rewards[-1]:.2f}  loss {step['actor/loss']:+.4f}  {step['timing_s/step']:4.1f} s"
            bar = "#" * round(40 * rewards[-1])
            print(f"step {step['training/global_step']:3}/{arguments.steps}  {figures}  {bar}", flush=True)
    if not rewards:
        print(f"The checkpoint in {folder} has had its {arguments.steps} steps already")
    elif few := min(4, len(rewards) // 2):
        print(
            f"Mean reward: {fmean(rewards[:few]):.2f} in the first {few} steps, {fmean(rewards[-few:]):.2f} in the last"
        )


if __name__ == "__main__":
    try:
        main()
    except KeyboardInterrupt:
        sys.exit(130)
