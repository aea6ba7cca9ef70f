"""A reader that stalls while the controller keeps cells for it."""

import threading

import headrace
from support import wire
from support.deployments import MIB, used_bytes
from support.proxied_units import proxied_transfers
from support.spilling import put_rows
from support.waiting import PATIENCE, in_background, wait_until


def test_it_holds_only_what_it_reads(monkeypatch):
    reads, is_paused, may_go_on = [], threading.Event(), threading.Event()

    # A get whose cell is overwritten under it tries again, and has the controller keep the cell this time.
    def overwrite_and_then_pause(service, piece):
        if service == wire.SERVICES["bulk"] and wire.unwrap(piece[wire.HEADER.size :])[0] == wire.REQUESTS["Read"]:
            reads.append(piece)
            if len(reads) == 1:
                it.train.put({"x": [b"2" * MIB]}, ["hot"])
                wait_until(lambda: used_bytes(it.address) == 11 * MIB)
            else:
                is_paused.set()
                may_go_on.wait(PATIENCE)
        return piece

    with proxied_transfers() as it, headrace.connect(it.address) as other:
        it.train.put({"x": [b"1" * MIB]}, ["hot"])
        with monkeypatch.context() as patch:
            patch.setenv("HEADRACE_TRANSPORT", "tcp")
            reader = headrace.connect(it.address)
        elsewhere = other.partition("elsewhere")
        put_rows(elsewhere, ["old"], 10 * MIB)
        it.proxy.change_request = overwrite_and_then_pause
        reading = in_background(reader.partition("train").get, ["hot"])
        try:
            assert is_paused.wait(PATIENCE)
            it.train.put({"x": [b"3" * MIB]}, ["hot"])
            elsewhere.clear(["old"])
            put_rows(elsewhere, ["new"], 10 * MIB, timeout=PATIENCE)
        finally:
            may_go_on.set()
        assert reading.result(PATIENCE) == {"x": [b"2" * MIB]}
        wait_until(lambda: used_bytes(it.address) == 11 * MIB)
        reader.close()
