"""A publisher and seven readers, each on a host of its own, whose links are the limit."""

import os
import secrets
from pathlib import Path
from time import perf_counter

from links import time_plain_transfer
from verdicts import judge

from cluster.hosts import Hosts
from weighing import model

HOSTS, MEGABITS, ROUNDS = 8, 250, 2


def time_version(hosts: Hosts, version: int) -> tuple[float, float]:
    """The seconds from the publish's start until the last reader is done, and the models that its link has sent."""
    publisher, *readers = hosts.agents
    publisher(lambda it: model.stamp(it.model, version))
    for reader in readers:
        reader.begin(lambda it: it.client.weights("policy").load_into(it.model, version=version))
    sent, started = publisher.host.traffic()[1], perf_counter()
    publisher(lambda it: it.client.weights("policy").publish(it.model, version, keep=1))
    assert [reader.finish() for reader in readers] == [version] * len(readers)
    seconds, sent = perf_counter() - started, publisher.host.traffic()[1] - sent
    hosts.on_each(lambda it: model.check_stamp(it.model, version))
    return seconds, sent / model.BYTES


def measure() -> list[bool]:
    os.environ.update(HEADRACE_TOKEN=secrets.token_hex(16), PYTHONPATH=str(Path(__file__).parents[1]))
    with Hosts(HOSTS) as hosts:
        hosts.start(["2200M", *["1100M"] * (HOSTS - 1)])
        hosts.on_each(lambda it: vars(it).update(model=dict(model.generate())))
        for agent in hosts.agents:
            agent.host.limit_link(MEGABITS)
        one_link = time_plain_transfer(*hosts.agents[:2], model.BYTES)
        seconds, sent = zip(*(time_version(hosts, version) for version in range(1, ROUNDS + 1)), strict=True)
    print(f"One plain TCP connection at {MEGABITS} Mbit/s: {one_link:.1f} s")
    times, ratio = ", ".join(f"{it:.1f}" for it in seconds), max(seconds) / one_link
    return [
        judge(f"The last reader, from cold on: {times} s, at most {ratio:.2f} times", "at most 1.3", ratio <= 1.3),
        judge(f"The publisher's link carries at most {max(sent):.2f} models", "at most 1.3", max(sent) <= 1.3),
    ]
