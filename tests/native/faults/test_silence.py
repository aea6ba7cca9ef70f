"""Peers that say nothing, and do not close. Noticing that takes 10 s, so all scenarios run at once."""

import contextlib
import functools
import signal
import time

import pytest

import headrace
from support.deployments import MIB, deploy, start_cluster, status, used_bytes
from support.interrupted_changes import CHANGES, proxied
from support.pausing import pause_process
from support.processes import Processes
from support.proxied_units import proxied_link, proxied_transfers
from support.rows import assert_nothing_offered, take_keys
from support.spilling import are_intact, put_rows
from support.tensors import jagged_noise, while_building
from support.waiting import PATIENCE, in_background, wait_until


@contextlib.contextmanager
def paused(it):
    pause_process(it.unit.pid)
    yield
    it.unit.send_signal(signal.SIGCONT)


def partitioned(it):
    return it.proxy.partitioned()


def a_unit_is_lost_and_regained(silenced):
    with proxied_link() as it:
        put_rows(it.train, ["kept", "cleared before the loss", "cleared after it"], 1000)
        with silenced(it):
            it.train.clear(["cleared before the loss"])
            assert [row.key for row in wait_until(it.train.list_lost)] == ["kept", "cleared after it"]
            assert status(it.address)["units"] == []
            assert_nothing_offered(it.train, ["x"])
            with pytest.raises(headrace.UnavailableError, match=r'"kept".*storage unit 1'):
                it.train.get(["kept"])
            it.train.clear(["cleared after it"])
            waiting = in_background(take_keys, it.train, 1, ["x"])
        assert waiting.result(PATIENCE) == ["kept"]
        assert it.train.list_lost() == []
        assert are_intact(it.train, ["kept"], 1000)
        wait_until(lambda: used_bytes(it.address) == 1000)


def a_put_that_gave_up_on_a_unit_leaves_nothing_there():
    with Processes() as processes:
        controller, [unit] = start_cluster(processes, units=1, memory=8 * MIB)
        with headrace.connect(controller.address) as client:
            train = client.partition("train")
            put_rows(train, ["before"], 1000)
            pause_process(unit.pid)
            with pytest.raises(headrace.UnavailableError):
                put_rows(train, ["during"], MIB)
            unit.send_signal(signal.SIGCONT)
            wait_until(lambda: used_bytes(controller.address) == 1000)
            put_rows(train, ["after"], 7 * MIB, timeout=PATIENCE)


def a_unit_is_out_of_one_clients_reach(call):
    with proxied_transfers() as it:
        put_rows(it.train, ["a"], 1000)
        with it.proxy.partitioned(), pytest.raises(headrace.UnavailableError, match=r"storage unit 1.*no answer"):
            call(it.train)
        assert (list(it.train.list()), it.train.list_lost()) == (["a"], [])
        assert take_keys(it.train, 1, ["x"]) == ["a"]
        wait_until(lambda: used_bytes(it.address) == 1000)


def the_controller_is_out_of_reach():
    with proxied() as it:
        with it.proxy.partitioned():
            waiting = in_background(take_keys, it.far, 1, ["x"])
            with pytest.raises(headrace.UnavailableError, match=f"{it.proxy.address}.*no answer.*may or may not"):
                it.far.clear(["a"])
            with pytest.raises(headrace.UnavailableError, match=f"{it.proxy.address}.*no answer"):
                waiting.result(PATIENCE)
        it.far.put({"x": [1]}, ["a"])
        assert take_keys(it.far, 1, ["x"]) == ["a"]


def a_long_wait_is_no_silence():
    with proxied() as it, pytest.raises(headrace.DeadlineError):
        it.far.take("task", ["x"], 1, timeout=12)


def a_reader_that_is_slow_to_build_its_tensors_is_no_silence():
    with deploy(units=1, memory=16 * MIB) as address, headrace.connect(address) as client:
        train, sent = client.partition("train"), jagged_noise((0,), 0, [MIB, MIB // 2])
        train.put({"x": sent}, ["a", "b"])
        # The unit's kernel gives up after 14 s on a reader that takes nothing in.
        with while_building(lambda: time.sleep(16)):
            found = train.get(["a", "b"])["x"]
        assert found.values().numpy().tobytes() == sent.values().numpy().tobytes()


SCENARIOS = {
    **{
        f"{change.__name__} loses its {loses}": functools.partial(change, loses, tells="nobody")
        for change in CHANGES
        for loses in ("request", "reply")
    },
    "a paused unit": lambda: a_unit_is_lost_and_regained(paused),
    "a partitioned unit": lambda: a_unit_is_lost_and_regained(partitioned),
    "a take from a silent unit": lambda: a_unit_is_out_of_one_clients_reach(lambda it: take_keys(it, 1, ["x"])),
    "a put to a silent unit": lambda: a_unit_is_out_of_one_clients_reach(lambda it: put_rows(it, ["b"], 1000)),
    "a put to a paused unit": a_put_that_gave_up_on_a_unit_leaves_nothing_there,
    "a silent controller": the_controller_is_out_of_reach,
    "a long wait": a_long_wait_is_no_silence,
    "a slow reader": a_reader_that_is_slow_to_build_its_tensors_is_no_silence,
}


@pytest.fixture(scope="module")
def outcomes():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HEADRACE_TRANSPORT", "tcp")
        futures = {name: in_background(scenario) for name, scenario in SCENARIOS.items()}
        for future in futures.values():
            future.exception(2 * PATIENCE)
    return futures


@pytest.mark.parametrize("name", SCENARIOS)
def test_silence_is_noticed_and_costs_nothing_once_it_is_over(outcomes, name):
    outcomes[name].result()
