"""A read for a device comes in parts, after its call has ended. So it is here that it starts over after a restart."""

import functools
import time

from . import _native
from ._errors import DeadlineError, UnavailableError
from ._running import Blocking, Steps

_PAUSE = 0.1
# A timeout of 0 would say nothing about restarts, and so wait for them in full.
_TIMEOUT_MIN = 0.001


class Patience:
    """That of one call. A `timeout` of 0 leaves it the time that a restart may take."""

    def __init__(self, client: _native.Client, timeout: float = 0) -> None:
        self._client = client
        self.timeout = timeout
        self._started = time.monotonic()
        self._first_failure: float | None = None

    def remaining_timeout(self) -> float:
        return self.timeout and max(self._started + self.timeout - time.monotonic(), _TIMEOUT_MIN)

    def may_outwait(self, failure: UnavailableError) -> bool:
        return self._client.is_durable and hasattr(failure, "_is_outage")

    def outwait(self, failure: UnavailableError) -> Steps[None]:
        """Waits a moment for the next attempt, or else raises."""
        if not self.may_outwait(failure):
            raise failure
        now = time.monotonic()
        self._first_failure = self._first_failure or now
        if self.timeout and now >= self._started + self.timeout:
            raise DeadlineError(f"{failure}; waited {self.timeout:g} s for that to end") from None
        if not self.timeout and now >= self._first_failure + _native.RESTART_TIME:
            raise UnavailableError(f"{failure}; waited {_native.RESTART_TIME:g} s for that to end") from None
        yield Blocking(functools.partial(time.sleep, _PAUSE))
