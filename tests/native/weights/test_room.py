"""Weights under a budget, beside rows, disks and checkpoints."""

import pytest

import headrace
from support.restarting import bytes_in, files_in
from support.waiting import PATIENCE, in_background, wait_until
from support.weights import MIB, is_stamped, read, stamped


def test_room_for_two_versions_is_enough(embed):
    policy = embed(9 * MIB)[1].weights("policy")
    for version in range(1, 6):
        policy.publish(stamped(version), version, timeout=0)
    assert all(is_stamped(read(policy, version=version), version) for version in [4, 5])


def test_a_publisher_waits_for_a_reader_only_for_room(embed):
    _, client, meter = embed(9 * MIB)
    policy = client.weights("policy")
    policy.publish(stamped(1), 1)
    with policy.open() as opened:
        policy.publish(stamped(2), 2)
        with pytest.raises(headrace.StoreFullError, match="fit beside the newest and any that are open"):
            policy.publish(stamped(3), 3, timeout=0.01)
        publishing = in_background(policy.publish, stamped(3), 3, timeout=PATIENCE)
        wait_until(meter.waiting_for_room)
        assert is_stamped(dict(opened.items()), 1)
    publishing.result(PATIENCE)
    assert is_stamped(read(policy), 3)


def test_a_model_that_can_never_fit_is_refused_at_once(embed):
    policy = embed(6 * MIB)[1].weights("policy")
    policy.publish(stamped(1), 1)
    with pytest.raises(headrace.StoreFullError, match=r"beside the 4.0 MiB .* all units together have 6.0 MiB"):
        policy.publish(stamped(2), 2, timeout=float("inf"))
    assert is_stamped(read(policy), 1)


@pytest.mark.parametrize("option", ["spill_dir", "data_dir"])
def test_rows_go_to_disk_for_weights_and_weights_never_do(embed, tmp_path, option):
    _, client, _ = embed(16 * MIB, **{option: tmp_path})
    train, policy, keys = client.partition("train"), client.weights("policy"), [*"abcdefghijkl"]
    for key in keys:
        train.put({"x": [key.encode() * MIB]}, [key])
    policy.publish(stamped(1, 12), 1, timeout=PATIENCE)
    assert train.get(keys) == {"x": [key.encode() * MIB for key in keys]}
    train.remove()
    wait_until(lambda: bytes_in(tmp_path) < 10 * MIB)
    assert is_stamped(read(policy), 1)
    tell_tale = stamped(1, 12)["t1"][1000:1100].numpy().tobytes()
    assert not any(tell_tale in content for content in files_in(tmp_path).values())


def test_versions_can_be_made_to_end_with_their_client(embed):
    """As verl's engine does."""
    address, client, meter = embed(16 * MIB)
    with headrace.connect(address) as own:
        weights = own.weights("policy")
        weights._ends_with_client = True
        weights.publish(stamped(1), 1)
        assert client.weights("policy").version() == 1
    wait_until(meter.is_empty)


def test_a_checkpoint_neither_has_nor_replaces_weights(embed, tmp_path):
    _, client, _ = embed(16 * MIB)
    policy = client.weights("policy")
    policy.publish(stamped(1), 1)
    client.save_checkpoint(tmp_path / "saved")
    policy.publish(stamped(2), 2)
    with policy.open(version=1) as opened:
        client.load_checkpoint(tmp_path / "saved")
        assert is_stamped(dict(opened.items()), 1)
    assert (tmp_path / "saved").stat().st_size < 10_000
    assert policy.version() == 2


def test_neither_side_needs_a_second_copy(embed, processes):
    address = embed("1GiB")[0]

    def work():
        import threading
        from pathlib import Path

        import torch

        def private_bytes():
            return int(Path("/proc/self/status").read_text().split("RssAnon:")[1].split()[0]) << 10

        def watch():
            while not done.wait(0.001):
                seen.append(private_bytes())

        # Every other element, so that neither side can use the memory as it is.
        tensor = torch.ones(48 * MIB, 2, dtype=torch.int64)[:, 0]
        policy, seen, done = headrace.connect(address).weights("policy"), [private_bytes()], threading.Event()
        threading.Thread(target=watch).start()
        policy.publish(iter([("x", tensor)]), 1)
        policy.load_into({"x": tensor.zero_()})
        done.set()
        return max(seen) - seen[0], int(tensor.sum())

    growth, total = processes.call(work).hear()
    assert (growth < 128 * MIB, total) == (True, 48 * MIB), growth
