"""Looping over batches, so that each is acknowledged only once its consumer has come back for more.

These are classes because generators would not do. One that has raised `DeadlineError` looks drained from then on, one
that has a name outlives a failed loop and would acknowledge its batch, and an asynchronous one is closed late.
"""

import sys
import warnings
import weakref
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator
from typing import Any

from ._batch import Batch
from ._errors import DrainedError, LeftoverWarning
from ._running import Steps, run, run_async
from ._running.loop_bodies import Iteration
from ._taking.closing import Closer
from ._taking.consumers import current_consumer
from ._taking.prefetching import Prefetcher
from ._weak import alive


class Loop(Iterator[Batch], AsyncIterator[Batch]):
    """The iterator of one `for` or `async for`. The batch in hand is offered again when it is closed or dropped.

    One that does not acknowledge keeps no batch in hand.
    """

    def __init__(self, takes: Prefetcher, acknowledges: bool = True) -> None:
        self._acknowledges = acknowledges
        self._handed_over: weakref.WeakKeyDictionary[Batch, None] = weakref.WeakKeyDictionary()
        self._takes: Prefetcher | None = takes
        self._closer = Closer()
        self._in_hand: Batch | None = None
        self._iteration: Iteration | None = None
        self._outlives_async_for = False

    def __aiter__(self) -> "Loop":
        self._outlives_async_for = True
        return self

    def __next__(self) -> Batch:
        if (batch := run(self._advance())) is None:
            raise StopIteration
        return batch

    def __anext__(self) -> Coroutine[Any, Any, Batch]:
        # No coroutine function, since that might run in another task than the loop's body.
        return _next_batch(self._advance())

    def close(self) -> None:
        # Takes that run ahead end first, or one of them would get the batch.
        takes, batch, self._takes, self._in_hand, self._iteration = self._takes, self._in_hand, None, None, None
        if takes is not None:
            takes.close()
            self._closer.close()
        if batch is not None:
            batch._lease.release()

    def __del__(self) -> None:
        self.close()

    def _advance(self) -> Steps[Batch | None]:
        iteration = Iteration(sys._getframe(2))
        self._iteration = None if self._outlives_async_for else iteration
        return self._exchange_batch(iteration, current_consumer())

    def _exchange_batch(self, iteration: Iteration, consumer: int) -> Steps[Batch | None]:
        """Another thread may close the loop at any line."""
        takes, batch, self._in_hand = self._takes, self._in_hand, None
        if takes is None:
            return None
        try:
            if batch is not None:
                # Neither a traceback nor the wait for the next keeps it.
                finishing, batch = takes.finish(batch), None
                yield from self._closer.watch(finishing)
            batch = yield from self._closer.watch(takes.take(consumer))
        except DrainedError as end:
            self.close()
            for batch in alive(self._handed_over.keyrefs()):
                batch._has_outlived_stream = True
            if end.rows_left_over:
                warnings.warn(str(end), LeftoverWarning, stacklevel=4)
            return None
        if self._takes is None:
            batch.release(failed=False)
            return None
        if self._acknowledges:
            self._in_hand, iteration.rows = batch, batch._rows
        else:
            self._handed_over[batch] = None
        return batch


async def _next_batch(steps: Steps[Batch | None]) -> Batch:
    if (batch := await run_async(steps)) is None:
        raise StopAsyncIteration
    return batch


class Stream:
    """A task's batches. Each loop over it is a consumer of its own, and `next` or `anext` works too."""

    def __init__(self, make_loop: Callable[[], Loop]) -> None:
        self._make_loop = make_loop
        self._is_closed = False
        self._loops: weakref.WeakKeyDictionary[Loop, None] = weakref.WeakKeyDictionary()
        self._current = self._new_loop()

    def __iter__(self) -> Loop:
        # Only the `for` statement holds it from now on, so it ends with that.
        loop, self._current = self._current, self._new_loop()
        return loop

    def __next__(self) -> Batch:
        return next(self._current)

    def __aiter__(self) -> Loop:
        return self.__iter__()

    def __anext__(self) -> Coroutine[Any, Any, Batch]:
        return self._current.__anext__()

    def close(self) -> None:
        """End the stream, and have the batches in hand offered again."""
        self._is_closed = True
        for loop in alive(self._loops.keyrefs()):
            loop.close()

    async def aclose(self) -> None:
        self.close()

    def _new_loop(self) -> Loop:
        loop = self._make_loop()
        self._loops[loop] = None
        if self._is_closed:
            loop.close()
        return loop
