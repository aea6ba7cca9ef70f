"""Jobs that are stuck in different ways, and whom `headrace top` blames."""

import json
import re

import pytest

import headrace
from support.deployments import MIB, start_cluster, status, wait_for_takes
from support.metrics import scrape
from support.pausing import pause_process
from support.processes import run_command
from support.waiting import PATIENCE, in_background, wait_until
from support.watching import top, watch


def verdict(address, waiting):
    """The culprit, the tasks that it holds up, and the reason."""
    wait_for_takes(address, waiting)
    found = top(address)["bottleneck"]
    return found, [stage["task"] for stage in found.pop("holds_up")], found.pop("reason")


def wait(partition, task, fields, rows=2, **options):
    in_background(partition.take, task, fields, rows, timeout=PATIENCE, **options)


@pytest.fixture
def stages(connect, train):
    """A chain of three tasks, through which one batch has gone."""
    stages = {task: connect().partition("train") for task in ["rollout", "reward", "update"]}
    train.put({"prompt": [1, 2]})
    for task, needed, written in [("rollout", "prompt", "text"), ("reward", "text", "score")]:
        with stages[task].take(task, [needed], 2) as batch:
            batch.put({written: [1, 2]})
    stages["update"].take("update", ["text", "score"], 2).acknowledge()
    return stages


@pytest.mark.usefixtures("stages")
def test_nobody_is_blamed_when_nobody_waits(address):
    assert top(address)["bottleneck"] is None


def test_a_stage_is_found_through_those_that_wait_for_it(address, train, stages):
    train.put({"prompt": [3, 4, 5, 6, 7]})
    wait(stages["reward"], "reward", ["text"])
    wait(stages["update"], "update", ["score"])
    with stages["rollout"].take("rollout", ["prompt"], 2):
        culprit, held_up, reason = verdict(address, waiting=2)
    assert (culprit, held_up) == ({"kind": "task", "partition": "train", "task": "rollout"}, ["reward", "update"])
    assert "has held 2 rows" in reason
    assert "3 more are ready" in reason
    assert "has not asked for rows" in verdict(address, waiting=2)[2]


def test_the_producer_is_blamed_when_all_wait(address, stages):
    for task, field in [("rollout", "prompt"), ("reward", "text"), ("update", "score")]:
        wait(stages[task], task, [field])
    culprit, held_up, reason = verdict(address, waiting=3)
    assert (culprit, held_up) == ({"kind": "producer", "partition": "train"}, ["reward", "rollout", "update"])
    assert "added no rows" in reason


@pytest.mark.parametrize(("slow", "held_up"), [("reward", ["update"]), ("update", [])])
def test_a_slow_stage_comes_before_the_producer_that_others_wait_for(address, train, stages, slow, held_up):
    train.put({"prompt": [1] * 6})
    with stages["rollout"].take("rollout", ["prompt"], 6) as batch:
        batch.put({"text": [1] * 6})
    wait(stages["rollout"], "rollout", ["prompt"])
    if slow == "update":
        with stages["reward"].take("reward", ["text"], 6) as batch:
            batch.put({"score": [1] * 6})
    needs = {"reward": ["text"], "update": ["score"]}
    with stages[slow].take(slow, needs.pop(slow), 2):
        [(other, fields)] = needs.items()
        wait(stages[other], other, fields)
        assert verdict(address, waiting=2)[:2] == ({"kind": "task", "partition": "train", "task": slow}, held_up)


@pytest.mark.parametrize("held", [2, 0])
def test_a_straggler_is_found_though_the_other_consumers_of_its_task_wait(address, train, connect, held):
    straggler, reward = connect().partition("train"), connect().partition("train")
    train.put({"text": [1, 2, 3, 4]})
    unfinished = straggler.take("reward", ["text"], 2)
    if not held:
        unfinished.acknowledge()
    with reward.take("reward", ["text"], 2) as batch:
        batch.put({"score": [1, 2]})
    wait(reward, "reward", ["text"])
    wait(connect().partition("train"), "update", ["score"], rows=4)
    culprit, held_up, reason = verdict(address, waiting=2)
    assert (culprit, held_up) == ({"kind": "task", "partition": "train", "task": "reward"}, ["update"])
    assert f"has had 2 rows and not passed them on: it holds {held}" in reason


def test_a_straggler_is_found_in_another_partition(address, connect):
    connect().partition("prompts").put({"prompt": [1, 2]})
    rollout = connect()
    with connect().partition("prompts").take("rollout", ["prompt"], 1):
        with rollout.partition("prompts").take("rollout", ["prompt"], 1):
            rollout.partition("train").put({"text": [1]})
        wait(rollout.partition("prompts"), "rollout", ["prompt"])
        wait(connect().partition("train"), "update", ["text"])
        assert verdict(address, waiting=2)[0] == {"kind": "task", "partition": "prompts", "task": "rollout"}


def test_a_growing_backlog_is_found_though_nobody_waits(address, train):
    train.put({"x": [1]})
    train.take("update", ["x"], 1).acknowledge()
    # On a busy host, a window may pass in which nothing is put.
    watching = in_background(wait_until, lambda: top(address)["bottleneck"])
    wait_until(lambda: train.put({"x": [1, 2]}) or watching.done())
    assert watching.result()["task"] == "update"


def test_a_stuck_last_stage_is_found_though_nobody_waits_and_nothing_is_added(address, train):
    train.put({"x": [1] * 10})
    with train.take("update", ["x"], 2):
        found = wait_until(lambda: top(address)["bottleneck"])
    assert (found["kind"], found["task"]) == ("task", "update")
    assert "has held 2 rows" in found["reason"]


def test_a_stage_is_followed_into_another_partition(address, connect):
    connect().partition("prompts").put({"prompt": [1, 2, 3]})
    rollout, update = connect(), connect().partition("train")
    with rollout.partition("prompts").take("rollout", ["prompt"], 1):
        rollout.partition("train").put({"text": [1]})
    wait(update, "update", ["text"])
    assert verdict(address, waiting=1)[0] == {"kind": "task", "partition": "prompts", "task": "rollout"}


def test_tasks_that_wait_for_each_other(address, connect):
    rollout, update = connect(), connect()
    wait(rollout.partition("weights"), "rollout", ["w"])
    wait(update.partition("train"), "update", ["text"])
    wait_for_takes(address, 2)
    rollout.partition("train").put({"text": [1]})
    update.partition("weights").put({"w": [1]})
    culprit, held_up, reason = verdict(address, waiting=2)
    assert (culprit, held_up) == ({"kind": "producer", "partition": "train"}, ["update", "rollout"])
    assert "needs 2 rows and has 1" in reason


def test_a_misspelled_field(address, train, connect):
    train.put({"reward": [1, 2]})
    wait(connect().partition("train"), "update", ["rewards"])
    culprit, _, reason = verdict(address, waiting=1)
    assert culprit == {"kind": "field", "partition": "train", "field": "rewards"}
    assert "2 of 2 rows lack" in reason


def test_a_misspelled_partition(address, train):
    wait(train, "update", ["x"])
    assert "Nothing has been put" in verdict(address, waiting=1)[2]


def test_a_filter_that_passes_nothing(address, train, connect):
    train.put({"x": [1, 2]}, tags=[{"version": 1}] * 2)
    wait(connect().partition("train"), "update", ["x"], where={"version": 2})
    assert verdict(address, waiting=1)[0] == {"kind": "selection", "partition": "train", "task": "update"}


def test_rows_that_a_tasks_filter_passes_over_are_not_its_backlog(address, train, connect):
    update, fresh = connect().partition("train"), {"version": 2}
    train.put({"x": [0] * 101}, tags=[{"version": 1}] * 100 + [fresh])
    with update.take("update", ["x"], 1, where=fresh):
        wait(connect().partition("train"), "evaluate", ["x"], rows=200)
        wait_for_takes(address, 1)
        report = top(address)
    assert report["partitions"]["train"]["tasks"]["update"]["backlog"] == 0
    assert report["bottleneck"]["kind"] == "producer"


def test_a_full_controller_is_a_full_store():
    with headrace.serve("16MiB", controller_memory="1MiB") as server, headrace.connect(server.address) as client:
        train, tags = client.partition("train"), [{"text": "x" * 500_000}]
        train.put(keys=["a"], tags=tags)
        in_background(train.put, keys=["b"], tags=tags, timeout=PATIENCE)
        found = wait_until(lambda: top(server.address)["bottleneck"])
    assert found["kind"] == "full_store"
    assert "room in the controller" in found["reason"]


def test_a_full_store_names_the_task_that_keeps_the_rows(address, train):
    train.put({"x": [bytes(5 * MIB) for _ in range(3)]})
    train.take("update", ["x"], 1).acknowledge()
    in_background(train.put, {"x": [bytes(5 * MIB)]}, timeout=PATIENCE)
    found = wait_until(lambda: top(address)["bottleneck"])
    assert found["kind"] == "full_store"
    assert 'task "update" has yet to finish 2 of its 3 rows' in found["reason"]


def test_a_write_to_existing_rows_that_finds_no_room_is_named_as_a_deadlock(address, train, endpoint):
    train.put({"x": [bytes(14 * MIB)]}, ["k"])
    waiting = in_background(train.put, {"reward": [bytes(3 * MIB)]}, ["k"], timeout=PATIENCE)
    # The sign lapses whenever the put stalls for a while.
    wait_until(lambda: scrape(endpoint).value("headrace_partition_writes_blocked"))
    found = wait_until(lambda: (it := top(address)["bottleneck"]) and "deadlock" in it["reason"] and it)
    assert found["kind"] == "full_store"
    assert re.search('existing rows of "train" .* deadlock .* `set_limit`', found["reason"])
    wait_until(lambda: status(address)["partitions"]["train"]["writes_blocked"])
    train.clear(["k"], fields=["x"])
    waiting.result(PATIENCE)
    assert top(address)["bottleneck"] is None


@pytest.mark.parametrize("is_a_task", [False, True])
def test_unfinished_fields_are_told_from_missing_ones(address, train, connect, endpoint, is_a_task):
    train.put({"prompt": [1, 2, 3]}, ["a", "b", "c"])
    if is_a_task:
        train.take("rollout", ["prompt"], 1).acknowledge()
    train.append({"text": ["so", "far"]}, ["a", "b"])
    wait(connect().partition("train"), "update", ["text"])
    culprit, _, reason = verdict(address, waiting=1)
    assert culprit["kind"] == ("task" if is_a_task else "field")
    assert 'Field "text" is unfinished in 2 of 3 rows, and missing in 1.' in reason
    assert status(address)["partitions"]["train"]["unfinished"] == {"text": 2}
    assert scrape(endpoint).by("field", "headrace_field_unfinished_rows") == {"prompt": 0, "text": 2}


def fill_to_limit(partition, endpoint, rows):
    """Has one more put wait."""
    partition.set_limit(rows=rows, size="1MiB")
    in_background(partition.put, {"prompt": [0]}, timeout=PATIENCE)
    wait_until(lambda: scrape(endpoint).value("headrace_partition_waiting_puts", partition_id=partition.name))


def test_a_limit_blames_the_task_that_keeps_the_rows_and_never_the_producer(address, train, stages, endpoint):
    train.put({"prompt": [3, 4]})
    with stages["rollout"].take("rollout", ["prompt"], 2) as batch:
        batch.put({"text": [3, 4]})
    fill_to_limit(train, endpoint, rows=4)
    wait(stages["rollout"], "rollout", ["prompt"])
    wait(stages["update"], "update", ["score"])
    culprit, held_up, reason = verdict(address, waiting=2)
    assert (culprit, held_up) == ({"kind": "task", "partition": "train", "task": "reward"}, ["rollout", "update"])
    assert 'Puts wait for a limit: 1. Partition "train" may have 4 rows and 1.0 MiB' in reason

    assert re.search(r"1 waiting put +4 / 4 .* / 1.0 MiB", watch("top", address, "--interval", "0.05"))
    assert "limit: 4 rows and 1.0 MiB, 1 waiting puts" in run_command("status", address).stdout
    assert status(address)["partitions"]["train"]["limit"] == {"rows": 4, "bytes": MIB, "waiting_puts": 1}
    assert [scrape(endpoint).value(f"headrace_partition_limit_{it}") for it in ("rows", "bytes")] == [4, MIB]


@pytest.mark.parametrize("unfinished", [0, 1])
def test_a_limit_whose_rows_nobody_clears(address, train, stages, endpoint, unfinished):
    train.put(tags=[{}] * unfinished, columns={field: [3] * unfinished for field in ["prompt", "text", "score"]})
    fill_to_limit(train, endpoint, rows=2 + unfinished)
    for task, field in [("rollout", "prompt"), ("reward", "text"), ("update", "score")]:
        wait(stages[task], task, [field])
    culprit, _, reason = verdict(address, waiting=3)
    assert culprit == {"kind": "limit", "partition": "train"}
    assert "give them a lifetime" in reason


def test_a_chain_of_limits_is_followed_to_its_end(address, connect, endpoint):
    prompts, rollout = connect().partition("prompts"), connect()
    prompts.put({"prompt": [1, 2]})
    with rollout.partition("prompts").take("rollout", ["prompt"], 1):
        rollout.partition("train").put({"text": [1]})
    with connect().partition("train").take("update", ["text"], 1):
        fill_to_limit(rollout.partition("train"), endpoint, rows=1)
        fill_to_limit(prompts, endpoint, rows=2)
        assert verdict(address, waiting=0)[0] == {"kind": "task", "partition": "train", "task": "update"}


def test_a_silent_unit_and_then_its_lost_cells(processes):
    controller, [unit] = start_cluster(processes, units=1, memory=16 * MIB)
    with headrace.connect(controller.address) as client:
        client.partition("train").put({"x": [1, 2]})
        pause_process(unit.pid)
        command = ["top", controller.address, "--json", "--interval", "0.1"]
        report = json.loads(wait_until(lambda: run_command(*command).stdout))
        assert (report["bottleneck"]["kind"], report["units"][0]["used_bytes"]) == ("silent_unit", None)
        unit.crash()
        wait_until(lambda: top(controller.address)["units"] == [])
        wait(client.partition("train"), "update", ["x"])
        assert verdict(controller.address, waiting=1)[0] == {"kind": "lost_cells", "partition": "train"}
