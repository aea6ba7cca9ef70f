"""For handles with a short timeout, which a busy host can use up though the disk is sound."""

import contextlib

from headrace import DeadlineError
from support.waiting import wait_until


def outwait(call, *arguments):
    """What the call returns once it meets its deadline. A file that was not opened in time leaves nothing queued."""

    def attempt():
        with contextlib.suppress(DeadlineError):
            return [call(*arguments)]

    return wait_until(attempt)[0]
