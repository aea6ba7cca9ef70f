"""Publishers, readers and servers that die in mid-transfer."""

import asyncio
import concurrent.futures

import pytest

import headrace
from support.child import say, wait_for_test
from support.deployments import start_cluster
from support.meters import metering
from support.pausing import pause_process
from support.ports import lasting_address
from support.restarting import Servers
from support.waiting import PATIENCE, in_background, wait_until
from support.watching import top, watch
from support.weights import MIB, is_stamped, read, stamped


def test_a_killed_publisher_leaves_nothing_and_its_part_can_be_published_again(policy, address, meter, processes):
    def publish():
        def halting():
            yield "t2", stamped(9, 8)["t2"]
            say("halfway")
            wait_for_test()

        headrace.connect(address).weights("policy").publish(halting(), 2, part=1, parts=2)

    tensors, model = [*stamped(2, 8).items()], stamped(0, 8)
    policy.publish(stamped(1, 8), 1)
    policy.publish(tensors[:2], 2, part=0, parts=2)
    loading = in_background(policy.load_into, model, newer_than=1, timeout=PATIENCE)
    publisher = processes.call(publish)
    assert (publisher.hear(), meter.used()) == ("halfway", 14 * MIB)
    publisher.crash()
    wait_until(lambda: meter.used() == 12 * MIB)
    assert (policy.version(), loading.done()) == (1, False)
    policy.publish(tensors[2:], 2, part=1, parts=2)
    assert loading.result(PATIENCE) == 2
    assert is_stamped(model, 2)


@pytest.mark.parametrize("end", ["kill", "exception", "exception in with", "return", "with", "exit"])
def test_a_part_outlasts_its_publisher_only_if_that_ends_in_good_order(embed, processes, end):
    address, client, meter = embed(32 * MIB)

    def publish():
        import builtins
        import contextlib

        own = headrace.connect(address)
        builtins.kept = own if end == "exit" else None
        with own if "with" in end else contextlib.nullcontext():
            own.weights("policy").publish({"a": stamped(1)["t0"]}, 1, part=0, parts=2)
            say("published")
            wait_for_test()
            assert "exception" not in end

    publisher, policy = processes.call(publish), client.weights("policy")
    assert publisher.hear() == "published"
    clients = meter.total("headrace_clients")
    publisher.crash() if end == "kill" else publisher.resume()
    wait_until(lambda: meter.total("headrace_clients") < clients)
    policy.publish({"b": stamped(1)["t1"]}, 1, part=1, parts=2)
    assert policy.version() == (1 if end in ("return", "with", "exit") else None)


def test_a_lost_part_is_told_and_displaces_no_sound_version(processes):
    controller, _ = start_cluster(processes, 1, 5 * MIB)
    with headrace.connect(controller.address) as client, metering(controller.address) as meter:
        policy, tensors = client.weights("policy"), [*stamped(2, 8).items()]
        policy.publish(stamped(1), 1)
        other = processes.serve("--join", controller.address, "--memory", "64MiB")
        policy.publish(tensors[:3], 2, part=0, parts=2)
        other.crash()
        wait_until(lambda: meter.total("headrace_units_lost_total"))
        with pytest.raises(headrace.UnavailableError, match="version 2 is lost"):
            policy.publish({"small": tensors[3][1][:9]}, 2, part=1, parts=2, keep=1)
        assert is_stamped(read(policy), 1)


def test_a_killed_reader_lets_go_of_its_version(policy, address, meter, processes):
    def read_some():
        items = headrace.connect(address).weights("policy").open().items()
        say(next(items)[0])
        wait_for_test()

    policy.publish(stamped(1, 64), 1)
    reader = processes.call(read_some)
    assert reader.hear() == "t0"
    policy.publish(stamped(2), 2, keep=1)
    assert meter.used() == 68 * MIB
    reader.crash()
    wait_until(lambda: meter.used() == 4 * MIB)


def test_a_load_that_fails_midway_says_so_and_a_lost_version_can_be_published_again(processes):
    class Target(dict):
        def items(self):
            """A load calls this between opening its version and reading it."""
            page = watch("top", controller.address, "--once")
            pause_process(unit.pid)
            shown.append(page)
            return super().items()

    (controller, [unit]), shown = start_cluster(processes, 1, 64 * MIB), []
    with headrace.connect(controller.address) as client, metering(controller.address) as meter:
        policy, model = client.weights("policy"), stamped(0)
        policy.publish(stamped(1), 1)
        loading = in_background(policy.load_into, Target(model))
        assert "reading" in wait_until(lambda: shown)[0]
        assert not concurrent.futures.wait([loading], timeout=0.1).done
        unit.crash()
        with pytest.raises(headrace.UnavailableError, match="the target is now a mix of version 1 and what it had"):
            loading.result(PATIENCE)
        wait_until(lambda: meter.total("headrace_weights_lost"))
        with pytest.raises(headrace.UnavailableError, match=r"version 1 is lost.*publish it again"):
            policy.load_into(model, timeout=0)
        assert policy.version() is None
        processes.serve("--join", controller.address, "--memory", "64MiB")
        policy.publish(stamped(1), 1)
        assert policy.load_into(model) == 1
        assert is_stamped(model, 1)


def test_a_cancelled_publish_leaves_nothing(embed):
    _, client, meter = embed(9 * MIB)
    policy = client.weights("policy")
    client.partition("train").put({"x": [bytes(2 * MIB)]})
    policy.publish(stamped(1), 1)

    async def cancel():
        publishing = asyncio.create_task(policy.publish_async(stamped(2), 2, timeout=PATIENCE))
        await asyncio.to_thread(wait_until, meter.waiting_for_room)
        publishing.cancel()

    asyncio.run(cancel())
    wait_until(lambda: meter.used() == 6 * MIB)
    assert is_stamped(read(policy), 1)


def test_a_restart_forgets_weights_and_waiting_readers_go_on(processes, tmp_path):
    with lasting_address() as address:
        servers = Servers(processes, address, tmp_path, memory="32M").start()
        with headrace.connect(address) as client:
            policy, model = client.weights("policy"), stamped(0)
            policy.publish(stamped(1), 1)
            loading, opened = in_background(policy.load_into, model, newer_than=1, timeout=PATIENCE), policy.open()
            servers.restart()
            assert policy.version() is None
            policy.publish(stamped(2), 2)
            assert loading.result(PATIENCE) == 2
            assert is_stamped(model, 2)
            with pytest.raises(headrace.UnavailableError, match="cannot read version 1"):
                dict(opened.items())
            opened.close()
            assert is_stamped(read(policy), 2)


def test_top_and_the_metrics_show_how_far_behind_a_reader_is(embed):
    address, client, meter = embed(32 * MIB)
    policy = client.weights("policy\x1b")
    policy.publish(stamped(4), 4)
    policy.load_into(stamped(0))
    policy.publish(stamped(7), 7)
    policy.publish(stamped(8), 8, parts=3)
    with pytest.raises(headrace.InvalidInputError):
        policy.load_into({})
    policy.version()
    report = top(address)["weights"]["policy\x1b"]
    [(name, reader)] = report.pop("readers").items()
    assert report == {"newest": 7, "lost": False, "bytes": 12 * MIB, "missing_parts": {"8": 2}}
    assert reader == {"version": 4, "behind": 3, "state": "idle"}
    assert (meter.total("headrace_weights_version"), meter.total("headrace_weights_reader_lag", reader=name)) == (7, 3)
    shown = watch("top", address, "--once")
    assert ("8 lacks 2 parts" in shown, "\x1b" in shown) == (True, False)
    assert any(line.split()[-3:] == ["idle", "4", "3"] for line in shown.splitlines())
