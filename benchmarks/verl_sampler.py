"""How soon a closed group reaches verl's trainer, by polling and by the change feed.

PYTHONPATH=tests:.venv/verl python benchmarks/verl_sampler.py
"""

import argparse
import multiprocessing
import os
import sys
import time
from multiprocessing.connection import Connection
from statistics import median

from verdicts import judge, spread

import headrace
import transfer_queue as tq
from peers.verl_trainer.buffers import SAMPLER, build_buffer, set_status, submit, write_session

SESSIONS = 8
TIMES_SOONER_MIN = 100


def roll_out(trainer: Connection) -> None:
    """Closes a step's groups, and the last of them after a delay. Answers with the moment of that call."""
    tq.init()
    for uids, delay in iter(trainer.recv, None):
        for uid in uids:
            write_session(uid, 0, [1] * SESSIONS)
        for uid in uids[:-1]:
            set_status(uid, "finished")
        trainer.send(None)
        time.sleep(delay)
        closing = time.monotonic()
        set_status(uids[-1], "finished")
        trainer.send(closing)


def measure(buffer: object, rollout: Connection, groups: int, delay: float) -> float:
    uids = [os.urandom(16).hex() for _ in range(groups)]
    submit(uids, 1)
    rollout.send((uids, delay))
    rollout.recv()
    batch, _ = buffer.sample(1, "train", groups)
    seconds = time.monotonic() - rollout.recv()
    assert len(batch) == groups * SESSIONS
    tq.kv_clear(batch.keys, "train")
    return seconds


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--groups", type=int, nargs="+", default=[64, 256, 1024], help="in a batch")
    parser.add_argument("--rounds", type=int, default=10)
    arguments = parser.parse_args()
    with headrace.serve("256MiB") as server:
        os.environ["HEADRACE_ADDRESS"] = server.address
        rollout, far_end = multiprocessing.Pipe()
        closer = multiprocessing.get_context("spawn").Process(target=roll_out, args=(far_end,), daemon=True)
        closer.start()
        tq.init({})
        polling, following = build_buffer({}), build_buffer(SAMPLER)
        verdicts = []
        for groups in arguments.groups:
            # Spread evenly over the interval, since a group can close at any moment of it.
            delays = [polling.poll_interval * (number + 0.5) / arguments.rounds for number in range(arguments.rounds)]
            rounds = [[1e3 * measure(it, rollout, groups, delay) for it in (polling, following)] for delay in delays]
            polled, followed = zip(*rounds, strict=True)
            ratio = median(polled) / median(followed)
            figures = f"{groups} groups: polling {spread(polled, '.0f')} ms, following {spread(followed)} ms"
            target = f"{TIMES_SOONER_MIN} times"
            verdicts.append(judge(f"{figures}, {ratio:.0f} times sooner", target, ratio >= TIMES_SOONER_MIN))
        rollout.send(None)
        closer.join()
        tq.close()
    return 0 if all(verdicts) else 1


if __name__ == "__main__":
    sys.exit(main())
