import logging
import os
from types import SimpleNamespace

import pytest
import torch

from transfer_queue.utils import common, perf_utils
from transfer_queue.utils.common import get_env_bool, limit_pytorch_auto_parallel_threads
from transfer_queue.utils.logging_utils import get_logger
from transfer_queue.utils.utils import sequential_sampler

CORES = len(os.sched_getaffinity(0))


@pytest.fixture
def callers_threads():
    """A setting that no limit can equal."""
    before = torch.get_num_threads()
    torch.set_num_threads(CORES + 1)
    yield CORES + 1
    torch.set_num_threads(before)


@pytest.mark.parametrize(("asked", "granted"), [(1, 1), (None, CORES), (CORES + 5, CORES)])
def test_the_thread_limit_ends_with_its_block(callers_threads, asked, granted):
    with pytest.raises(RuntimeError, match=f"^{granted}$"), limit_pytorch_auto_parallel_threads(asked):
        raise RuntimeError(torch.get_num_threads())
    assert torch.get_num_threads() == callers_threads


def test_thread_limits_may_end_out_of_order(callers_threads):
    first, second = limit_pytorch_auto_parallel_threads(CORES), limit_pytorch_auto_parallel_threads(1)
    first.__enter__()
    second.__enter__()
    first.__exit__(None, None, None)
    assert torch.get_num_threads() == 1
    second.__exit__(None, None, None)
    assert torch.get_num_threads() == callers_threads


def test_the_default_thread_count_is_not_that_of_a_limit(callers_threads):
    common._default_thread_count.cache_clear()
    with limit_pytorch_auto_parallel_threads(1):
        assert callers_threads == common.DEFAULT_TORCH_NUM_THREADS
    common._default_thread_count.cache_clear()


@pytest.mark.parametrize(("text", "expected"), [("1", True), (" Yes ", True), ("on", True), ("", False), ("t", False)])
def test_the_default_of_a_switch_applies_only_while_it_is_unset(monkeypatch, text, expected):
    assert get_env_bool("TQ_TEST_SWITCH", default=not expected) is not expected
    monkeypatch.setenv("TQ_TEST_SWITCH", text)
    assert get_env_bool("TQ_TEST_SWITCH", default=not expected) is expected


@pytest.mark.parametrize(("text", "level"), [("", logging.INFO), ("debug", logging.DEBUG), ("loud", logging.INFO)])
def test_the_log_level_comes_from_the_environment(monkeypatch, caplog, text, level):
    monkeypatch.setenv("TQ_LOGGING_LEVEL", text)
    assert get_logger("level test", default_level="INFO").level == level
    assert ("names no level" in caplog.text) == (text == "loud")


def test_each_period_is_summarized_once(monkeypatch, caplog):
    clock = SimpleNamespace(now=0.0, perf_counter=lambda: clock.now)
    monkeypatch.setattr(perf_utils, "time", clock)
    monkeypatch.setattr(perf_utils, "TQ_PERF_LOG_FLUSH_INTERVAL", 9)
    caplog.set_level(logging.INFO, perf_utils.__name__)
    monitor = perf_utils.IntervalPerfMonitor("unit")
    for operation, seconds in [("put", 1), ("put", 5), ("get", 4), ("get", 20), ("put", 1)]:
        with monitor.measure(operation):
            clock.now += seconds
    assert caplog.messages == [
        "unit, over the last 10.0 s: put: count=2 rate=0.20/s mean=3.000000s min=1.000000s max=5.000000s; "
        "get: count=1 rate=0.10/s mean=4.000000s min=4.000000s max=4.000000s",
        "unit, over the last 20.0 s: get: count=1 rate=0.05/s mean=20.000000s min=20.000000s max=20.000000s",
    ]


def test_the_old_sampler_function_takes_rows_or_whole_groups():
    assert sequential_sampler([0, 2, 3, 6, 7, 9], 4, False, 2) == [0, 2, 3, 6]
    assert sequential_sampler([0, 2, 3, 6, 7, 9], 4, True, 2) == [2, 3, 6, 7]
