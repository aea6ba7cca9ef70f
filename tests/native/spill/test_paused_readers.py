"""A reader that is stopped after its unit has granted its read."""

import fcntl
import os
import signal
import termios

import psutil

import headrace
from support import child
from support.deployments import MIB
from support.pausing import pause_process
from support.rows import numbered
from support.spilling import are_intact, fill, put_rows, unit_status, wait_for_spills
from support.waiting import PATIENCE, in_background, wait_until


def start(processes, *options):
    controller = processes.serve("--controller-only")
    return controller.address, processes.serve("--join", controller.address, *options)


def pause_a_reader(processes, address, unit, keys, gets):
    def unread_requests():
        sockets = psutil.Process().net_connections("unix")
        return any(any(fcntl.ioctl(it.fd, termios.TIOCOUTQ, bytes(4))) for it in sockets)

    def read():
        partition = headrace.connect(address).partition("train")
        partition.get(keys[:1])
        child.say("connected")
        child.wait_for_test()
        for _ in range(gets):
            in_background(partition.get, keys)
        # Only the stopped unit leaves requests unread while the controller answers.
        wait_until(lambda: all(partition.list() and unread_requests() for _ in range(20)))
        os.kill(os.getpid(), signal.SIGSTOP)

    reader = processes.call(read)
    assert reader.hear() == "connected"
    pause_process(unit.pid)
    reader.resume()
    wait_until(lambda: psutil.Process(reader.pid).status() == psutil.STATUS_STOPPED)
    unit.send_signal(signal.SIGCONT)


def test_the_other_rows_of_its_put_make_room(processes):
    address, unit = start(processes, "--memory", str(48 * MIB))
    with headrace.connect(address) as client:
        train, keys = client.partition("train"), numbered(40)
        put_rows(train, keys, MIB)
        pause_a_reader(processes, address, unit, keys[:1], gets=1)
        train.clear(keys[1:])
        put_rows(train, ["next"], 40 * MIB, timeout=PATIENCE)
        assert are_intact(train, keys[:1], MIB)


def test_others_still_read_from_disk_and_write(processes, folder):
    address, unit = start(processes, "--memory", str(8 * MIB), "--spill-dir", str(folder))
    with headrace.connect(address) as client:
        train, keys = client.partition("train"), numbered(32)
        fill(train, keys, MIB, rows_per_put=4)
        wait_for_spills(address)
        pause_a_reader(processes, address, unit, keys[:4], gets=20)
        wait_until(lambda: unit_status(address)["used_bytes"] >= 24 * MIB)
        assert in_background(are_intact, train, keys, MIB).result(PATIENCE)
        put_rows(train, ["next"], 4 * MIB)
