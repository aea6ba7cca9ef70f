"""One short run of the agent example, in which a worker is killed and groups go stale."""

import json
import os
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

import pytest

QUESTIONS, CLEARED_IN_PLAY, GRADED_LATE = 32, 12, 16
GROUP_SIZE, ROW_LIMIT, MAX_STALENESS = 8, 64, 2


@pytest.fixture(scope="module")
def events(tmp_path_factory):
    """By kind, in order. `printed` has the lines of the output."""
    folder, tests = tmp_path_factory.mktemp("agent"), Path(__file__).parents[1]
    search_path = os.pathsep.join(filter(None, [str(tests), os.environ.get("PYTHONPATH")]))
    settings = {"HF_HUB_CACHE": str(folder / "hub"), "HF_HUB_OFFLINE": "1", "OMP_NUM_THREADS": "1"}
    command = [sys.executable, Path(__file__).with_name("watching_agent.py"), folder]
    command += map(str, [QUESTIONS, CLEARED_IN_PLAY, GRADED_LATE])
    environment = os.environ | settings | {"PYTHONPATH": search_path}
    ended = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=500)
    assert ended.returncode == 0, ended.stdout + ended.stderr
    events = defaultdict(list, printed=ended.stdout.splitlines())
    for event in map(json.loads, (folder / "events").read_text().splitlines()):
        events[event["event"]].append(event)
    return events


def trained_rows(events):
    return [row for step in events["trained"] for row in step["rows"]]


def turns_by_key(events):
    turns = defaultdict(list)
    for turn in events["turn"]:
        turns[turn["key"]].append(turn)
    return turns


def test_the_second_worker_finishes_the_rollouts_of_the_killed_one(events):
    turns = turns_by_key(events)
    left = {
        key for key in turns if [(it["stage"], it["is_last"]) for it in turns[key][:2]] == [("rollout 1", False)] * 2
    }
    assert left
    assert f"worker 1 is killed in the middle of {len(left)} rollouts" in events["printed"]
    assert {turn["stage"] for key in left for turn in turns[key][2:]} == {"rollout 2"}
    assert left <= {row["key"] for row in trained_rows(events)}


def test_no_turn_is_repeated_or_lost(events):
    turns, rows = turns_by_key(events), trained_rows(events)
    for row in rows:
        played = turns[row["key"]]
        assert [turn["number"] for turn in played] == list(range(1, row["turns"] + 1))
        assert row["ids"] == [token for turn in played for token in turn["ids"]]
        assert row["is_sampled"] == [position < 2 for turn in played for position in range(len(turn["ids"]))]
    assert len({row["turns"] for row in rows}) > 1
    assert {row["reward"] for row in rows} == {0, 1}


def test_the_trainer_scores_the_tokens_that_were_sampled_in_the_context_that_they_had(events):
    # No weights have changed yet, and the batch has rollouts that were picked up.
    first, turns = events["trained"][0], turns_by_key(events)
    assert any(len({turn["stage"] for turn in turns[row["key"]]}) == 2 for row in first["rows"])
    assert first["log_probs"] == pytest.approx([it for row in first["rows"] for it in row["log_probs"]], abs=1e-4)


def test_each_group_is_trained_on_once_within_the_bound_or_is_dropped(events):
    for version, step in enumerate(events["trained"]):
        assert all(0 <= version - row["version"] <= MAX_STALENESS for row in step["rows"])
    stale = [it for line in events["printed"] if "stale:" in line for it in json.loads(line.split("questions")[1])]
    assert GRADED_LATE in stale
    kept = set(range(QUESTIONS)) - {CLEARED_IN_PLAY, *stale}
    expected = [f"{question}-{number}" for question in kept for number in range(GROUP_SIZE)]
    assert sorted(row["key"] for row in trained_rows(events)) == sorted(expected)
    assert max(row["version"] for row in trained_rows(events)) > MAX_STALENESS
    assert events["printed"][-1].startswith("Mean reward")


def test_the_limit_holds(events):
    assert len(events["linked"]) == QUESTIONS
    assert max(link["rows"] for link in events["linked"]) == ROW_LIMIT


def test_a_group_stores_its_prompt_once(events):
    [full], prompt_bytes = events["full"], 8 * len(trained_rows(events)[0]["prompt"])
    assert full["partitions"]["train"]["fields"] == {"prompt": ROW_LIMIT}
    assert full["partitions"]["train"]["bytes"] == ROW_LIMIT // GROUP_SIZE * prompt_bytes


def test_only_the_weights_are_left(events):
    [ended] = events["ended"]
    assert {name: it["rows"] for name, it in ended["partitions"].items()} == {"train": 0, "prompts": 0}
    assert [unit["used_bytes"] for unit in ended["units"]] == [ended["weights_bytes"]]
