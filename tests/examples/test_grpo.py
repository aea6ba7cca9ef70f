"""The demo, killed whole at each kind of moment."""

import os
import subprocess
import sys
from collections import Counter
from pathlib import Path

import datasets
import duckdb
import pandas
import torch

import headrace
from support.processes import run_command

STEPS, BATCH_ROWS = 14, 32
KILLS = [
    "trained 2",
    "marked update step-4",
    "rewound reward start",
    "scored 7",
    "marked reward step-8",
    "drafted 8",
    "sampled 11",
    "saved step-12",
    "sealed",
    "trained 14",
]


def test_the_model_is_trained_on_each_sample_once_however_often_the_demo_is_killed(tmp_path):
    settings = {"HF_HUB_CACHE": str(tmp_path / "hub"), "HF_HUB_OFFLINE": "1", "OMP_NUM_THREADS": "1"}
    command = [sys.executable, Path(__file__).with_name("killing_grpo.py"), tmp_path, str(STEPS), *KILLS]
    ended = subprocess.run(command, env=os.environ | settings, capture_output=True, text=True, timeout=500)
    events = Counter((tmp_path / "events").read_text().splitlines())
    assert ended.returncode == 0, (ended.stderr, events)

    [checkpoint] = (tmp_path / "run").glob("*.pt")
    state, steps = torch.load(checkpoint), range(1, STEPS + 1)
    assert state["trained_on"] == [f"{step}-{row}" for step in steps for row in range(BATCH_ROWS)]
    assert {int(it["step"]) for it in state["optimizer"]["state"].values()} == {STEPS}
    # A kill can fall between a put and its event, so there may be none.
    assert max(events[f"sampled {step}"] for step in steps) == 1
    assert events["trained 2"] >= 3
    assert events["trained 8"] >= 3
    # A step that is repeated meets the same samples and the same weights, bit for bit.
    assert sorted(int(event.split()[1]) for event in events if event.startswith("divergence")) == list(steps)
    assert events["saved step-14"] == 1
    # The last run has no folder.
    assert "Mean reward" in ended.stdout.splitlines()[-1]
    assert_its_rows_are_read_from_an_export(tmp_path)


def assert_its_rows_are_read_from_an_export(folder):
    parquet, text = str(folder / "rows.parquet"), str(folder / "rows.jsonl")
    with (
        headrace.serve("64MiB", data_dir=folder / "run" / "samples") as server,
        headrace.connect(server.address) as client,
    ):
        keys = [*client.partition("train").list()]
        stored = client.partition("train").get(keys)
        for file in parquet, text:
            assert run_command("export", "train", file, "--address", server.address).returncode == 0
    expected = {name: it if name == "text" else it.tolist() for name, it in stored.items()} | {"_key": keys}
    assert (len(keys) >= BATCH_ROWS, len(stored)) == (True, 6)
    for frame in [
        pandas.read_parquet(parquet),
        pandas.read_json(text, lines=True, precise_float=True, dtype=False),
        *(duckdb.sql(f"select * from '{file}'").df() for file in (parquet, text)),
        datasets.Dataset.from_parquet(parquet, cache_dir=folder / "cache").to_pandas(),
        datasets.Dataset.from_json(text, cache_dir=folder / "cache").to_pandas(),
    ]:
        assert {
            name: [it.tolist() if hasattr(it, "tolist") else it for it in frame[name]] for name in expected
        } == expected
