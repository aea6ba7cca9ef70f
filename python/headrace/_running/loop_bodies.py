"""Tells whether a save is made in the body of a `for` over a stream, and so after the work on that loop's batch.

A batch that is repeated is better than a lost one, so it counts as finished only on the evidence of the caller's stack.
"""

import dis
import inspect
import signal
import sys
import weakref
from collections.abc import Iterator
from types import CodeType, FrameType

from .. import _native
from .._weak import alive

_FOR, _ASYNC_FOR = dis.opmap["FOR_ITER"], dis.opmap["GET_ANEXT"]
_INLINE_CACHE = 0

_iterations: "weakref.WeakKeyDictionary[Iteration, None]" = weakref.WeakKeyDictionary()


class Iteration:
    """One pass through the body, until this is dropped. It keeps no frame, since that would keep the loop alive."""

    def __init__(self, asking: FrameType) -> None:
        self.rows: _native.Rows | None = None
        # The whole loop may run in an `except` block.
        self._handled_error = sys.exc_info()[1]
        # By frame, where each statement is that asks for the batch. Generators such as tqdm's pass it on to another.
        self._statements: dict[int, tuple[CodeType, int]] = {}
        for frame in _stack(asking):
            if (offset := _loop_instruction(frame)) is not None:
                self._statements[id(frame)] = frame.f_code, offset
                if not frame.f_code.co_flags & inspect.CO_GENERATOR:
                    break
        _iterations[self] = None

    def is_finished_in(self, frame: FrameType) -> bool:
        code, start = self._statements.get(id(frame), (None, 0))
        if code is not frame.f_code or sys.exc_info()[1] not in (None, self._handled_error):
            return False
        head = next(it for it in dis.get_instructions(code) if it.offset == start)
        # The end of an `async for` is not in its instruction, but leaving one drops the iteration.
        return start < frame.f_lasti and (head.opcode == _ASYNC_FOR or frame.f_lasti < head.argval)


def finished_batches() -> list[_native.Rows]:
    iterations = alive(_iterations.keyrefs())
    finished: list[_native.Rows] = []
    callees: list[FrameType] = []
    for frame in _stack(sys._getframe(1)) if iterations else ():
        batches = [it.rows for it in iterations if it.rows is not None and it.is_finished_in(frame)]
        # What a signal has interrupted is in the middle of its work. Only the body's callees are looked into, since
        # that keeps a frame's variables alive for as long as it runs.
        if batches and any(map(_is_signal_handler, callees)):
            break
        finished += batches
        callees = [] if batches else [*callees, frame]
    # A generator and its consumer may both be loops over one batch.
    return list({id(rows): rows for rows in finished}.values())


def _stack(frame: FrameType | None) -> Iterator[FrameType]:
    while frame:
        yield frame
        frame = frame.f_back


def _loop_instruction(frame: FrameType) -> int | None:
    """Its offset, if a loop in the frame is asking for its next item."""
    code, offset = frame.f_code.co_code, frame.f_lasti
    while code[offset] == dis.EXTENDED_ARG:
        offset += 2
    while code[offset] == _INLINE_CACHE:
        offset -= 2
    return offset if code[offset] in (_FOR, _ASYNC_FOR) else None


def _is_signal_handler(frame: FrameType) -> bool:
    """One is still registered, or else is known by its argument: the frame that it has interrupted."""
    handlers = map(signal.getsignal, signal.valid_signals())
    if any(getattr(getattr(it, "func", it), "__code__", None) is frame.f_code for it in handlers):
        return True
    names, rest, _, values = inspect.getargvalues(frame)
    packed = values.get(rest or "")
    arguments = (*map(values.get, names), *(packed if type(packed) is tuple else ()))
    return any(isinstance(value, FrameType) and value is frame.f_back for value in arguments)
