"""Run each stage in a process of its own, which never outlives the driver. `examples/agent` links to this file."""

import importlib
import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager


def download_models(*models: str) -> None:
    print(f"Loading {' and '.join(models)}", flush=True)
    os.environ.update(HF_HUB_DISABLE_PROGRESS_BARS="1", HF_HUB_VERBOSITY="error")
    from huggingface_hub import snapshot_download  # reads those settings when imported

    for model in models:
        snapshot_download(model, allow_patterns=["*.json", "*.txt", "model.safetensors"], ignore_patterns="*/*")


@contextmanager
def running_stages(stages: dict[str, tuple[object, ...]], may_be_killed: str = "") -> Iterator[Callable[[], None]]:
    """Start the stages with their arguments, yield a function that exits if one has failed, and wait for them.

    The first word of a stage's name is its module.
    """
    spawn = multiprocessing.get_context("spawn")
    processes = [spawn.Process(target=run_stage, args=(name, *stages[name]), name=name) for name in stages]

    def exit_if_failed() -> None:
        for process in processes:
            if process.exitcode and (process.name, process.exitcode) != (may_be_killed, -signal.SIGKILL):
                raise SystemExit(f"The {process.name} stage failed with exit code {process.exitcode}.")

    with ExitStack() as cleanup:
        for process in processes:
            process.start()
            cleanup.callback(process.join)
            cleanup.callback(process.kill)
        yield exit_if_failed
        for process in processes:
            while process.is_alive():
                exit_if_failed()
                process.join(1)
        exit_if_failed()


def run_stage(name: str, *arguments: object) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the driver, which ends the stages
    threading.Thread(target=exit_with_driver, daemon=True).start()
    os.environ.update(HF_HUB_OFFLINE="1", TRANSFORMERS_VERBOSITY="error")  # the driver has fetched the models
    os.environ.setdefault("OMP_NUM_THREADS", str(max(1, min(4, (os.cpu_count() or 1) // 2))))  # stages overlap
    importlib.import_module(name.split()[0]).run(*arguments)  # imported this late so that torch sees those settings


def exit_with_driver() -> None:
    if driver := multiprocessing.parent_process():
        driver.join()
        os._exit(1)
