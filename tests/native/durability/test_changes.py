"""Every kind of change survives a kill: the same calls go to a server that is never stopped, and must give the same."""

import contextlib
import itertools
import os
import random

import pytest

import headrace
from support.deployments import MIB

SEEDS = int(os.environ.get("SEEDS", 2))
TASKS = ["plain", "ordered", "grouped", "reused", "ranked", "replicated"]


class User:
    """Makes random calls. Two with the same seed make the same ones, as long as they get the same answers."""

    def __init__(self, client, seed, checkpoint):
        self.client, self.random, self.checkpoint = client, random.Random(seed), checkpoint
        self.held, self.cursors, self.labels = [], {}, itertools.count(100)

    def call(self):
        weights = {
            self.put: 20,
            self.take: 30,
            self.acknowledge: 16,
            self.release: 5,
            self.write_held: 4,
            self.clear: 2,
            self.mark: 4,
            self.rewind: 3,
            self.set_lifetime: 1,
            self.retry: 1,
            self.follow: 4,
            self.end: 0.6,
            self.save: 1,
            self.load: 0.5,
        }
        [action] = self.random.choices(list(weights), list(weights.values()))
        partition = self.client.partition(self.random.choice(["train", "train", "train", "test"]))
        try:
            return action.__name__, action(partition, self.random.choice(TASKS))
        except headrace.Error as error:
            return action.__name__, type(error)

    def look(self):
        for partition in map(self.client.partition, ["train", "test"]):
            yield {key: (tag, partition.get([key])) for key, tag in partition.list().items()}
            yield [(partition.marks(task), partition.list_set_aside(task)) for task in TASKS]
            yield partition.incomplete_groups(2), partition.list_lost()

    def some_keys(self):
        return [f"k{number}" for number in self.random.sample(range(40), self.random.randint(1, 4))]

    def put(self, partition, _):
        keys, choose = self.some_keys(), self.random.choice
        fields = choose(["", "x", "x", "y", "xy"])
        columns = {field: [self.random.randbytes(choose([0, 9, 5000])) for _ in keys] for field in fields}
        tags = [{choose("nm"): self.random.randrange(9)} for _ in keys]
        # No group gets more rows than its size, since which of those go together is not kept through a restart.
        if choose([True, True, False]):
            partition.put(columns, keys, tags=tags, groups=[int(key[1:]) // 2 for key in keys])
        else:
            partition.put(columns, tags=tags, groups=[next(self.labels) for _ in keys])

    def take(self, partition, task):
        side = self.random.randrange(2)
        options = {
            "plain": {"max_attempts": 2},
            "ordered": {"order_by": "n", "where": {"n": {">=": 2}}},
            "grouped": {"group_size": 2},
            "reused": {"uses": 2},
            "ranked": {"rank": side, "ranks": 2},
            "replicated": {"replica": side, "replicas": 2},
        }
        self.held.append(batch := partition.take(task, ["x"], 2, timeout=0, **options[task]))
        return batch.keys, batch.groups, batch.tags, batch.data

    def pop_held(self):
        if not self.held:
            raise headrace.NotFoundError
        return self.held.pop(self.random.randrange(len(self.held)))

    def acknowledge(self, *_):
        with self.pop_held():
            pass

    def release(self, partition, _):
        self.pop_held().release()
        # A release does not wait to be confirmed.
        partition.list()

    def write_held(self, *_):
        self.held.append(batch := self.pop_held())
        batch.put({"z": [self.random.random()] * len(batch)}, tags=[{"seen": True}] * len(batch))

    def clear(self, partition, _):
        partition.clear(**self.random.choice([{"keys": self.some_keys()}, {"where": {"m": 3}}, {"groups": [3, 4]}]))

    def mark(self, partition, task):
        partition.mark(task, self.random.choice("abc"))

    def rewind(self, partition, task):
        return partition.rewind(task, self.random.choice([None, *partition.marks(task)]))

    def set_lifetime(self, partition, _):
        partition.set_lifetime(tasks=self.random.sample(TASKS, self.random.randrange(3)))

    def retry(self, partition, _):
        partition.retry("plain")

    def follow(self, partition, _):
        changed, cleared, self.cursors[partition.name] = partition.changes(self.cursors.pop(partition.name, None))
        return changed, sorted(cleared)

    def end(self, partition, _):
        self.random.choice([partition.seal, partition.remove])()

    def save(self, *_):
        self.client.save_checkpoint(self.checkpoint)

    def load(self, *_):
        if self.checkpoint.exists():
            self.client.load_checkpoint(self.checkpoint)


@pytest.mark.parametrize("seed", range(SEEDS))
def test_kills_between_calls_change_no_answer(prepare, tmp_path, seed):
    servers, generator = prepare(units=seed % 2 * 2).start(), random.Random(seed)
    with contextlib.ExitStack() as stack:
        addresses = [servers.address, stack.enter_context(headrace.serve(64 * MIB)).address]
        killed, steady = (User(stack.enter_context(headrace.connect(it)), seed, tmp_path / it) for it in addresses)
        for step in range(300):
            assert killed.call() == steady.call(), step
            if generator.random() < 0.04:
                servers.restart(generator.choice(["all", "controller", "units"]))
                assert list(killed.look()) == list(steady.look()), step
