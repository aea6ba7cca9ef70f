"""The options together, as a training job uses them."""

import collections
import itertools
import random

import pytest

import headrace
from support.rows import flatten, numbered, put_tagged
from support.waiting import PATIENCE, in_threads

CHOICES = [
    [{}, {"where": {"version": {">=": 1}}}],
    [{}, {"group_size": 2}],
    [{}, {"order_by": "tokens", "descending": True}, {"seed": 1, "weight_by": "tokens"}],
    [{}, {"uses": 2}],
    [{}, {"max_tokens": 20}],
    [{}, {"ranks": 2}],
]
COMBINATIONS = [dict(collections.ChainMap(*choice)) for choice in itertools.product(*CHOICES)]


@pytest.mark.parametrize("options", COMBINATIONS, ids=lambda options: "+".join(options) or "plain")
def test_two_consumers_that_sometimes_fail_use_each_wanted_row_as_often_as_asked(partition, options):
    choose = random.Random(0)
    groups = choose.sample([*range(15)] * 2, 30)
    put_tagged(partition, [{"version": group % 3, "tokens": choose.randint(1, 10)} for group in groups], groups)
    partition.set_lifetime(tasks=["task"])
    partition.seal()
    wanted = partition.list(options.get("where"))

    def consume(index):
        used, seat = [], {"rank": index} if "ranks" in options else {}
        stream = partition.stream("task", [], 4, token_tag="tokens", timeout=PATIENCE, **options, **seat)
        for step, batch in enumerate(stream):
            assert len(batch) <= 4
            assert sum(tag["tokens"] for tag in batch.tags) <= options.get("max_tokens", 40)
            assert "group_size" not in options or batch.groups[::2] == batch.groups[1::2]
            if step % 3 == 1:
                batch.release()
            else:
                used.append(batch.keys)
        return used

    first, second = in_threads(2, consume)
    assert collections.Counter(flatten(first + second)) == dict.fromkeys(wanted, options.get("uses", 1))
    assert set(partition.list()) == set(numbered(30)) - set(wanted)
    assert "ranks" not in options or len(first) == len(second)


def test_a_pipeline_of_processes_ends_by_itself_and_leaves_only_stale_rows(processes, address, partition, transport):
    def score():
        for batch in headrace.connect(address).partition("train").stream("score", ["answer"], 5):
            batch.put({"reward": [-answer for answer in batch.data["answer"]]})

    def update(rank):
        options = {"group_size": 4, "where": {"version": {">=": 1}}, "rank": rank, "ranks": 2}
        stream = headrace.connect(address).partition("train").stream("update", ["answer", "reward"], 8, **options)
        return [row for batch in stream for row in zip(batch.groups, *batch.data.values(), strict=True)]

    partition.set_lifetime(tasks=["score", "update"])
    scorers = [processes.call(score) for _ in range(2)]
    trainers = [processes.call(lambda rank=rank: update(rank)) for rank in range(2)]
    for answer in random.Random(0).sample(range(100), 100):
        partition.put({"answer": [answer]}, [str(answer)], tags=[{"version": answer // 20}], groups=[answer // 4])
    partition.seal()

    trained = flatten(trainer.hear() for trainer in trainers)
    assert sorted(trained) == [(answer // 4, answer, -answer) for answer in range(20, 100)]
    assert all(len({group for group, _, _ in trained[start : start + 4]}) == 1 for start in range(0, 80, 4))
    assert [scorer.hear() for scorer in scorers] == [None, None]
    assert sorted(map(int, partition.list())) == list(range(20))
