"""Marks, and rewinds to them."""

import asyncio
import random

import pytest

import headrace
from support.deployments import MIB, status, used_bytes, wait_for_takes
from support.ports import lasting_address
from support.rows import assert_nothing_offered, drain, flatten, numbered, put_lengths, put_tagged, take_keys
from support.twins import Twin
from support.waiting import PATIENCE, in_background, wait_until


class Restarting:
    """Stands in for a partition whose server, which has a data folder, restarts around each mark and rewind."""

    def __init__(self, address, folder):
        self._start = lambda: headrace.serve(64 * MIB, data_dir=folder, listen=address)
        self.server = self._start()

    def __getattr__(self, name):
        method = getattr(self.partition, name)

        def between_restarts(*arguments, **options):
            self._restart()
            result = method(*arguments, **options)
            self._restart()
            return result

        return between_restarts if name in ("mark", "rewind") else method

    def _restart(self):
        self.server.close()
        self.server = self._start()


@pytest.fixture(params=["blocking", "async", "restarting"])
def form(request):
    return request.param


@pytest.fixture
def restarting(form, tmp_path):
    with lasting_address() as address:
        restarting = Restarting(address, tmp_path / "data") if form == "restarting" else None
        yield restarting
        if restarting:
            restarting.server.close()


@pytest.fixture
def address(restarting, address):
    return restarting.server.address if restarting else address


@pytest.fixture
def train(form, restarting, partition):
    if restarting:
        restarting.partition = partition
    return {"blocking": partition, "async": Twin(partition), "restarting": restarting}[form]


def test_rows_acknowledged_since_a_mark_come_again_before_the_rest(train):
    train.put({"x": list(range(6))}, numbered(6))
    take_keys(train, 2)
    train.mark("task", "step-1")
    take_keys(train, 2)
    assert train.rewind("task", "step-1") == 2
    with train.take("task", ["x"], 4) as batch:
        assert batch.data == {"x": [2, 3, 4, 5]}
    assert train.rewind("task", "step-1") == 4
    assert train.rewind("task", "step-1") == 0
    assert drain(train, 4) == [["k2", "k3", "k4", "k5"]]


def test_without_a_name_every_row_comes_again_even_after_the_stream_has_ended(train):
    train.put(keys=numbered(3))
    train.mark("task", "start")
    assert drain(train, 2) == [["k0", "k1"], ["k2"]]
    assert (train.rewind("task"), train.marks("task")) == (3, [])
    assert drain(train, 2) == [["k0", "k1"], ["k2"]]


def test_a_task_keeps_its_newest_marks(train):
    assert train.marks("task") == []
    for name in "abc":
        train.mark("task", name)
    assert train.marks("task") == ["b", "c"]
    train.mark("task", "d", keep=3)
    assert train.marks("task") == ["b", "c", "d"]
    train.mark("task", "e", keep=1)
    assert train.marks("task") == ["e"]


def test_the_name_of_an_existing_mark_moves_it(train):
    train.put(keys=numbered(3))
    for name in "aba":
        train.mark("task", name)
        take_keys(train, 1)
    assert train.marks("task") == ["b", "a"]
    assert (train.rewind("task", "a"), drain(train, 3)) == (1, [["k2"]])


def test_an_unknown_mark_is_named_and_ends_no_lease(train):
    train.put(keys=["a"])
    train.mark("task", "step-1")
    with train.take("task", [], 1), pytest.raises(headrace.NotFoundError, match=r'"step-2".*"step-1"'):
        train.rewind("task", "step-2")
    with pytest.raises(headrace.NotFoundError, match='task "other"'):
        train.rewind("other", "step-1")
    assert (train.rewind("other"), drain(train, 1)) == (0, [])


def test_a_rewind_ends_leases_drops_later_marks_and_leaves_other_tasks_alone(train):
    train.put(keys=numbered(4))
    for name in "abc":
        for task in ["task", "other"]:
            train.mark(task, name, keep=3)
            take_keys(train, 1, task=task)
    held, others = train.take("task", [], 1), train.take("other", [], 1)
    assert train.rewind("task", "b") == 3
    for change in [held.acknowledge, held.clear, lambda: held.put({"x": [1]})]:
        with pytest.raises(headrace.Error, match="rew"):
            change()
    others.acknowledge()
    assert (train.marks("task"), train.marks("other")) == (["a", "b"], ["a", "b", "c"])
    assert (drain(train, 4), drain(train, 4, task="other")) == ([["k1", "k2", "k3"]], [])


def test_a_rewind_serves_a_take_that_waits(address, partition, train):
    train.put(keys=["a"])
    take_keys(train, 1)
    taking = in_background(take_keys, partition, 1)
    wait_for_takes(address, 1)
    train.rewind("task")
    assert taking.result(PATIENCE) == ["a"]


def test_a_batch_that_is_held_at_the_mark_comes_again(train):
    train.put(keys=["a", "b"])
    with train.take("task", [], 1):
        take_keys(train, 1)
        train.mark("task", "step")
    assert (train.rewind("task", "step"), drain(train, 2)) == (1, [["a"]])


def test_a_lifetime_spares_the_rows_that_a_kept_mark_would_bring_back(address, train):
    train.set_lifetime(tasks=["task"])
    train.put({"x": [bytes(MIB) for _ in range(4)]}, numbered(4))
    take_keys(train, 1)
    for name in "ab":
        train.mark("task", name)
        take_keys(train, 1)
    assert list(train.list()) == ["k1", "k2", "k3"]
    train.mark("task", "c")
    assert list(train.list()) == ["k2", "k3"]
    assert (train.rewind("task", "b"), drain(train, 2, ["x"])) == (1, [["k2", "k3"]])
    train.mark("task", "d", keep=1)
    assert train.list() == {}
    wait_until(lambda: used_bytes(address) == 0)


def test_the_mark_of_a_task_that_the_lifetime_does_not_name_spares_its_rows_too(train):
    train.set_lifetime(tasks=["other"])
    train.mark("task", "start")
    train.put(keys=["a"])
    take_keys(train, 1)
    take_keys(train, 1, task="other")
    assert (train.rewind("task", "start"), drain(train, 1)) == (1, [["a"]])


def test_a_clear_or_a_ttl_removes_rows_all_the_same_and_they_are_not_counted(train):
    train.mark("task", "start")
    train.put(keys=numbered(3))
    take_keys(train, 3)
    train.clear(["k1"])
    assert (train.rewind("task", "start"), take_keys(train, 2)) == (2, ["k0", "k2"])
    train.set_lifetime(tasks=["task"], ttl=0.01)
    wait_until(lambda: train.list() == {})
    assert train.rewind("task", "start") == 0


def test_marks_go_with_their_partition(train):
    train.put(keys=["a"])
    train.mark("task", "step")
    train.remove()
    assert train.marks("task") == []


def test_rows_that_became_ready_out_of_order_come_again_in_that_order_unless_the_task_starts_afresh(train):
    keys = random.Random(0).sample(numbered(12), 12)
    train.put(keys=numbered(12))
    train.mark("task", "start")
    for key in keys:
        train.put({"x": [key]}, [key])
        assert take_keys(train, 1, ["x"]) == [key]
    train.rewind("task", "start")
    assert flatten(drain(train, 5, ["x"])) == keys
    train.rewind("task")
    assert flatten(drain(train, 5, ["x"])) == numbered(12)


@pytest.mark.parametrize(
    "options",
    [
        {"rows": 3, "seed": 7},
        {"rows": 3, "seed": 7, "weight_by": "n"},
        {"rows": 3, "order_by": "n", "descending": True},
        {"rows": 4, "group_size": 2},
        {"rows": 4, "group_size": 2, "seed": 7},
        {"max_tokens": 20, "token_tag": "n"},
        {"rows": 3, "where": {"n": {">=": 3}}},
    ],
    ids=lambda options: "-".join(options),
)
def test_batches_come_again_as_they_were_although_rows_have_arrived_since(train, options):
    generator, batches = random.Random(1), []

    def take():
        with train.take("task", [], timeout=PATIENCE, **options) as batch:
            return batch.keys

    for step in range(5):
        groups = generator.sample([f"{step}-{row // 2}" for row in range(8)], 8)
        train.put(keys=numbered(8, f"{step}-"), tags=[{"n": generator.randint(1, 9)} for _ in groups], groups=groups)
        if step == 1:
            train.mark("task", "step-1")
        batches.append(take())
    assert train.rewind("task", "step-1") == len(flatten(batches[1:]))
    assert [take() for _ in batches[1:]] == batches[1:]


def test_each_rank_gets_its_shares_again(train):
    def step():
        return [take_keys(train, 2, rank=rank, ranks=2, token_tag="n", seed=3) for rank in (0, 1)]

    put_tagged(train, [{"n": n} for n in random.Random(2).choices(range(1, 6), k=20)])
    step()
    train.mark("task", "step-1")
    steps = [step(), step()]
    ahead = take_keys(train, 2, rank=0, ranks=2, token_tag="n", seed=3)
    assert train.rewind("task", "step-1") == 12
    assert [step(), step()] == steps
    assert step()[0] == ahead


def test_a_step_that_the_marking_rank_has_finished_counts_for_all_ranks(address, partition):
    partition.put(keys=numbered(4))
    with headrace.connect(address) as other:
        slower = other.partition("train").take("task", [], 1, rank=1, ranks=2)
        take_keys(partition, 1, rank=0, ranks=2)
        partition.mark("task", "step-1")
        slower.acknowledge()
    assert partition.rewind("task", "step-1") == 0
    assert sorted(flatten(take_keys(partition, 1, rank=rank, ranks=2) for rank in (0, 1))) == ["k2", "k3"]


def test_uses_and_rows_that_were_set_aside_go_back_too(train):
    train.put(keys=["a", "b"])
    assert take_keys(train, 2, uses=3) == ["a", "b"]
    train.mark("task", "step")
    train.take("task", [], 1, uses=3, max_attempts=1).release()
    assert drain(train, 1, uses=3) == [["b"]] * 2
    assert (train.rewind("task", "step"), train.list_set_aside("task")) == (2, [])
    assert flatten(drain(train, 1, uses=3)) == ["a", "b", "a", "b"]


def test_marks_and_their_order_are_part_of_a_checkpoint(client, train, tmp_path):
    train.set_lifetime(tasks=["task"])
    put_lengths(train, [1] * 8)
    first = take_keys(train, 2, seed=5)
    train.mark("task", "a")
    later = [take_keys(train, 2, seed=5) for _ in range(2)]
    train.mark("task", "b")
    client.save_checkpoint(tmp_path / "saved")
    train.mark("task", "c")
    client.load_checkpoint(tmp_path / "saved")
    assert (train.marks("task"), train.rewind("task", "a")) == (["a", "b"], 4)
    assert [take_keys(train, 2, seed=5) for _ in range(2)] == later
    assert sorted([*first, *train.list()]) == numbered(8)


@pytest.mark.parametrize("prefetch", [0, 2])
@pytest.mark.parametrize(("repeat_batch", "again"), [(False, ["k2", "k3", "k4"]), (True, ["k1", "k2", "k3", "k4"])])
def test_a_mark_in_a_loop_counts_its_batch_as_done(partition, train, prefetch, repeat_batch, again):
    train.put(keys=numbered(5))
    train.seal()
    for batch in partition.stream("task", [], 1, prefetch=prefetch):
        if batch.keys == ["k1"]:
            train.mark("task", "step", repeat_batch=repeat_batch)
    assert (train.rewind("task", "step"), flatten(drain(train, 1))) == (len(again), again)


def test_a_mark_in_an_async_loop_counts_its_batch_as_done(partition, train):
    async def work():
        async for batch in partition.stream_async("task", [], 1, prefetch=1):
            if batch.keys == ["k1"]:
                await partition.mark_async("task", "step")

    train.put(keys=numbered(3))
    train.seal()
    asyncio.run(work())
    assert (train.rewind("task", "step"), drain(train, 1)) == (1, [["k2"]])


@pytest.mark.parametrize("prefetch", [0, 2])
def test_a_trainer_that_dies_right_after_its_mark_does_not_get_that_batch_again(partition, train, prefetch):
    train.set_lifetime(tasks=["task"])
    train.put(keys=numbered(4))
    for _ in partition.stream("task", [], 1, prefetch=prefetch):
        train.mark("task", "step")
        break
    train.rewind("task", "step")
    assert flatten(drain(train, 1)) == ["k1", "k2", "k3"]


def test_a_mark_counts_no_batch_of_another_task_as_done(partition, train):
    train.put(keys=["a"])
    for _ in partition.stream("other", [], 1):
        train.mark("task", "step")
        break
    train.rewind("task", "step")
    assert drain(train, 1) == drain(train, 1, task="other") == [["a"]]


@pytest.mark.parametrize("is_load", [False, True], ids=["rewind", "load"])
def test_a_stream_drops_what_it_had_prefetched_before_going_back(address, client, partition, train, tmp_path, is_load):
    train.put(keys=numbered(5))
    train.seal()
    train.mark("task", "start")
    client.save_checkpoint(tmp_path / "saved")
    stream = partition.stream("task", [], 1, prefetch=2)
    next(stream).acknowledge()
    wait_until(lambda: leased(address) == 2)
    client.load_checkpoint(tmp_path / "saved") if is_load else train.rewind("task", "start")
    assert flatten(batch.keys for batch in stream) == numbered(5)


def leased(address):
    return status(address)["partitions"]["train"]["tasks"]["task"]["leased"]


@pytest.mark.parametrize("form", ["blocking", "async"])
def test_bad_arguments_are_named_and_change_nothing(train):
    train.put(keys=["a"])
    name = 'step "1"\n\N{SNOWMAN}'
    train.mark("task", name)
    take_keys(train, 1)
    for cause, call in [
        ("mark", lambda: train.mark("task", 100)),
        ("mark", lambda: train.mark("task", None)),
        ("mark", lambda: train.mark("task", "x" * 2000)),
        ("mark", lambda: train.rewind("task", 0)),
        ("task", lambda: train.mark(None, "step")),
        ("task", lambda: train.rewind(None)),
        ("task", lambda: train.marks(7)),
        *[("keep", lambda keep=keep: train.mark("task", "step", keep=keep)) for keep in [0, -1, 1.5, None, 1 << 70]],
    ]:
        with pytest.raises(headrace.InvalidInputError, match=cause):
            call()
    with pytest.raises(headrace.NotFoundError):
        train.rewind("task", "")
    assert train.marks("task") == [name]
    assert_nothing_offered(train)


def test_a_store_that_is_full_of_rows_kept_for_a_mark_says_so():
    with headrace.serve("1MiB") as server, headrace.connect(server.address) as client:
        train, row = client.partition("train"), {"x": [bytes(600_000)]}
        train.set_lifetime(tasks=["update"])
        train.mark("update", "first")
        train.put(row)
        with pytest.raises(headrace.StoreFullError) as before:
            train.put(row, timeout=0)
        train.take("update", [], 1).acknowledge()
        with pytest.raises(headrace.StoreFullError, match='kept for the marks of task "update"'):
            train.put(row, timeout=0)
        assert "marks" not in str(before.value)
