"""Stopping a process for a while."""

import contextlib
import signal

import psutil

from support.waiting import wait_until


def pause_process(pid):
    """Returns once all of its threads have stopped. They go on serving until one of them has met the signal."""
    process = psutil.Process(pid)
    process.send_signal(signal.SIGSTOP)
    wait_until(lambda: all(_is_still(thread.id) for thread in process.threads()))


def _is_still(thread):
    with contextlib.suppress(psutil.NoSuchProcess):
        return psutil.Process(thread).status() == psutil.STATUS_STOPPED
    return True
