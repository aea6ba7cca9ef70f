"""Tells whether a save is made in the body of a loop over a stream, and so after the work on that loop's batch."""

import inspect
import sys
from contextvars import ContextVar
from types import FrameType

from .. import _native


class Iteration:
    """One pass through the body."""

    def __init__(self) -> None:
        self.rows: _native.Rows | None = None
        self.is_over = False
        # The whole loop may run in an `except` block.
        self.handled_error = sys.exc_info()[1]


# In the context, so that they reach a save through `wait_for` or `to_thread`, and not one of another consumer.
_iterations: ContextVar[tuple[Iteration, ...]] = ContextVar("iterations", default=())


def begin_iteration() -> Iteration:
    iteration = Iteration()
    _iterations.set((*(earlier for earlier in _iterations.get() if not earlier.is_over), iteration))
    return iteration


def finished_batches() -> list[_native.Rows]:
    """An exception or a signal may have cut the work short, and a batch that is repeated is better than a lost one."""
    error = sys.exc_info()[1]
    current = (it for it in _iterations.get() if not it.is_over and error in (None, it.handled_error))
    batches = [it.rows for it in current if it.rows is not None]
    return [] if batches and _is_in_signal_handler(inspect.currentframe()) else batches


def _is_in_signal_handler(frame: FrameType | None) -> bool:
    """A handler is known by its argument: the frame that it has interrupted."""
    while frame and (caller := frame.f_back):
        names, rest, _, values = inspect.getargvalues(frame)
        packed = values.get(rest or "")
        if any(value is caller for value in (*map(values.get, names), *(packed if type(packed) is tuple else ()))):
            return True
        frame = caller
    return False
