"""Runs the demo again and again, and kills all its processes at given events: `killing_grpo.py FOLDER STEPS EVENT...`.

The demo is unchanged, but its models are tiny and its processes are forked, so that torch is imported only once.
Each event goes into `FOLDER/events`.
"""

import multiprocessing
import os
import runpy
import signal
import sys
import threading
from pathlib import Path

import tiny_models
import torch
from tqdm.std import TqdmDefaultWriteLock

import headrace

DEMO = Path(__file__).parents[2] / "examples" / "grpo"


def watch(log, fatal_event, last_event):
    def after(owner, name, describe):
        original = getattr(owner, name)

        def call(*arguments, **options):
            result = original(*arguments, **options)
            if event := describe(*arguments, **options):
                os.write(log, f"{event}\n".encode())
                if event == fatal_event:
                    os.killpg(0, signal.SIGKILL)
                # Or a stage could finish the job while another is on its way to an earlier kill.
                if fatal_event and event == last_event:
                    threading.Event().wait()
            return result

        setattr(owner, name, call)

    def describe_write(batch, columns):
        step = batch.tags[0]["step"]
        if "kl" not in columns:
            return f"scored {step}"
        os.write(log, f"divergence {step} {columns['kl'].tobytes().hex()}\n".encode())
        return f"trained {step}"

    after(headrace.Partition, "put", lambda rows, _, tags, **__: rows.name == "train" and f"sampled {tags[0]['step']}")
    after(headrace.Batch, "put", describe_write)
    after(headrace.Partition, "seal", lambda _: "sealed")
    after(headrace.Partition, "mark", lambda _, task, name: f"marked {task} {name}")
    after(headrace.Partition, "rewind", lambda _, task, name="start": f"rewound {task} {name}")
    after(torch, "save", lambda state, _: f"drafted {int(state['optimizer']['state'][0]['step'])}")
    after(os, "replace", lambda _, path: f"saved {Path(path).stem}")


def run_demo(log, fatal_event, last_event, arguments):
    os.setpgid(0, 0)
    watch(log, fatal_event, last_event)
    sys.argv[1:] = arguments
    runpy.run_path(str(DEMO), run_name="__main__")


def main(folder, steps, *fatal_events):
    sys.path.insert(0, str(DEMO))
    import settings

    cache = Path(os.environ["HF_HUB_CACHE"])
    tiny_models.publish(cache, " ".join(settings.PROMPTS), settings.POLICY_MODEL, settings.REWARD_MODEL)
    for stage in ["rollout", "reward", "update"]:
        __import__(stage)
    assert not hasattr(TqdmDefaultWriteLock, "mp_lock"), "a killed run could leave this locked for the next"
    forking = multiprocessing.get_context("fork")
    multiprocessing.get_context = lambda _: forking
    log = os.open(Path(folder, "events"), os.O_WRONLY | os.O_CREAT | os.O_APPEND)
    durable = ["--steps", steps, "--data-dir", str(Path(folder, "run"))]
    # At last it finishes, and is started once more with nothing left to do.
    for event in [*fatal_events, None, None]:
        os.write(log, b"started\n")
        is_over, is_running = os.pipe()
        demo = forking.Process(target=run_demo, args=(log, event, fatal_events[-1], durable))
        demo.start()
        os.close(is_running)
        os.read(is_over, 1)
        demo.join()
        assert demo.exitcode == (-signal.SIGKILL if event else 0), f"exit code {demo.exitcode} on the way to {event}"
    # And it still runs without a folder.
    run_demo(os.open(os.devnull, os.O_WRONLY), None, None, ["--steps", "2"])


if __name__ == "__main__":
    main(*sys.argv[1:])
