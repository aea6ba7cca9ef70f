"""Shared, growing and sliced values, and limits: a replay has the traffic and the memory of its recording."""

import torch

import headrace
import transfer_queue as tq
from support.deployments import MIB, deploy
from support.metrics import exporting, scrape
from support.traces import counts, records, replay
from support.waiting import PATIENCE, in_background

TRANSFERRED = "headrace_unit_transferred_bytes_total"


def traffic(address):
    """Bytes written and read, as the units have counted them."""
    with exporting(address) as endpoint:
        page = scrape(endpoint)
    return [sum(it.value for it in page.matching(TRANSFERRED, direction=way)) for way in ("write", "read")]


def test_a_replay_moves_the_bytes_that_the_run_did(address, trace):
    image, keys = torch.zeros(1000, dtype=torch.uint8), ["secret a", "secret b", "secret c"]
    with headrace.connect(address) as client:
        prompts, train = client.partition("prompts"), client.partition("train")
        prompts.put({"image": [image, image.clone(), image]}, keys)
        train.link(keys, ["image"], to=keys[0], partition=prompts, tags={"secret": 1})
        prompts.remove()
        for turn in range(3):
            train.append(
                {"ids": torch.ones(3, 10, 2, dtype=torch.int32), "text": ["secreté"] * 3}, keys, finish=turn == 2
            )
            train.get(keys[:1], ["ids"], unfinished=True)
        train.get(keys[:2], ["ids", "text"], slices={"ids": [slice(5, 25), slice(-1, None)], "text": slice(2)})
        with train.take("update", ["image"], 3, slices={"image": slice(100, 400)}) as taken:
            taken.release([1])
        train.take("update", ["image"], 1).acknowledge()
        train.clear(keys[:2], fields=["image"])
        assert train.count({"secret": 1}, ["image"]) == 1
        train.get(keys, ["ids"])
        assert client.partitions() == ["train"]

    assert "secret" not in trace.read_text()
    put, link, _, first_turn, first_get, *_, last_turn, _, sliced, take, again, clear, count, _, _ = records(trace)
    assert put["columns"] == [{"field": "image", "bytes": [1000] * 3, "repeats": [[2, 0]]}]
    assert (link["fields"], link["source"]) == (["image"], {"partition": "prompts", "keys": put["keys"][:1]})
    assert [call.get("unfinished") for call in (first_turn, first_get, last_turn)] == [True, True, None]
    assert sliced["columns"] == [
        {"field": "ids", "bytes": [160, 8], "starts": [40, 232]},
        {"field": "text", "bytes": [24, 24], "starts": [0, 0]},
    ]
    assert again["ids"] == take["ids"][1:2]
    assert [(it["operation"], it["fields"]) for it in (clear, count)] == [
        ("clear_fields", ["image"]),
        ("count", ["image"]),
    ]

    recorded = traffic(address)
    assert recorded == [2000 + 3 * (240 + 24), (80 + 160 + 240) + (168 + 48) + 300 + 1000 + 720]
    report = replay(trace, "--address", address)
    assert (report["bytes"], report["trace"]["filled_in_puts"]) == (sum(recorded), 0)
    assert counts(report) == {"put": 1, "link": 1, "append": 3, "get": 6, "take": 1, "clear": 2, "query": 2}
    # The replay warms its connection up with one byte.
    assert traffic(address) == [2 * moved + 1 for moved in recorded]


def test_links_of_transfer_queue_replay_in_the_memory_that_they_took(address, trace, monkeypatch):
    monkeypatch.setenv("HEADRACE_ADDRESS", address)
    tq.init()
    try:
        for step in range(12):
            keys = [f"{step} {row}" for row in range(8)]
            tq.kv_put(f"prompt {step}", tq.PUBLIC_PARTITION, {"image": bytes(MIB)})
            tq.kv_link(keys, "train", f"prompt {step}", "image")
            assert len(tq.kv_exists(keys, "train")) == len(tq.kv_batch_get(keys, "train")) == 8
            tq.kv_clear(keys, "train", fields="image")
            assert tq.kv_clear_unlinked_public() == [f"prompt {step}"]
    finally:
        tq.close()
    report = replay(trace, "--memory", "6M", duration="1ms")
    assert (report["bytes"], report["trace"]["filled_in_puts"]) == (12 * 2 * MIB, 0)


def test_a_limit_keeps_a_replay_within_the_memory_of_its_run(trace):
    with deploy(units=1, memory=8 * MIB) as address, headrace.connect(address) as client:
        train = client.partition("train")
        train.set_limit(size=2 * MIB)
        train.set_lifetime(tasks=["update"])
        # All of them begin before the first take, and together they would not fit.
        puts = [in_background(train.put, {"x": [bytes(MIB)]}, timeout=PATIENCE) for _ in range(16)]
        for _ in puts:
            with train.take("update", ["x"], 1, timeout=PATIENCE) as taken:
                taken.put({"y": [bytes(MIB)]})
        assert [put.result(PATIENCE) for put in puts] == [None] * 16
    assert records(trace)[0]["limit_bytes"] == 2 * MIB
    report = replay(trace, "--memory", "8M", duration="1ms")
    assert (report["bytes"], report["trace"]["filled_in_puts"]) == (16 * 3 * MIB, 0)
