"""A save in the body of a loop over a native stream counts that loop's batch as done."""

import contextlib

import pytest

import headrace
import support.plug_ins  # noqa: F401
import transfer_queue as tq
from support.rows import drain, flatten, numbered


@pytest.fixture(params=["SimpleStorage", "Memory"])
def train(server, request):
    tq.init({"backend": {"storage_backend": request.param}})
    with headrace.connect(server.address) as client:
        partition = client.partition("train")
        partition.put(keys=numbered(6))
        partition.seal()
        yield partition


def test_a_resumed_run_goes_on_with_the_next_batch(train, tmp_path):
    for step, _ in enumerate(train.stream("task", [], 2), 1):
        tq.save_checkpoint(tmp_path / str(step))
    for step in (1, 2, 3):
        tq.load_checkpoint(tmp_path / str(step))
        assert flatten(drain(train, 2)) == numbered(6)[2 * step :]


def test_the_controllers_half_alone_does_so_too(train, tmp_path):
    for _ in train.stream("task", [], 2):
        tq.get_client().save_controller_checkpoint(tmp_path / "saved")
        break
    tq.get_client().load_controller_checkpoint(tmp_path / "saved")
    assert flatten(drain(train, 2)) == numbered(6)[2:]


def test_a_save_while_an_error_is_handled_repeats_the_batch(train, tmp_path):
    with contextlib.suppress(ZeroDivisionError):
        for _ in train.stream("task", [], 2):
            try:
                raise ZeroDivisionError
            finally:
                tq.save_checkpoint(tmp_path / "saved")
    tq.load_checkpoint(tmp_path / "saved")
    assert flatten(drain(train, 2)) == numbered(6)
