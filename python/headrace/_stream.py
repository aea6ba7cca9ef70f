"""Looping over batches, so that each is acknowledged only once its consumer has come back for more.

These are classes because generators would not do. One that has raised `DeadlineError` looks drained from then on, one
that has a name outlives a failed loop and would acknowledge its batch, and an asynchronous one is closed late.
"""

import weakref
from collections.abc import Callable

from ._batch import Batch
from ._errors import DrainedError
from ._prefetching import Prefetcher
from ._running import Steps, run, run_async


class Loop:
    """The iterator of one `for` or `async for`. The batch in hand is offered again when it is closed or dropped."""

    def __init__(self, takes: Prefetcher) -> None:
        self._takes: Prefetcher | None = takes
        self._in_hand: Batch | None = None

    def __iter__(self) -> "Loop":
        return self

    def __next__(self) -> Batch:
        if (batch := run(self._advance())) is None:
            raise StopIteration
        return batch

    def __aiter__(self) -> "Loop":
        return self

    async def __anext__(self) -> Batch:
        if (batch := await run_async(self._advance())) is None:
            raise StopAsyncIteration
        return batch

    def close(self) -> None:
        # Takes that run ahead end first, or one of them would get the batch.
        takes, batch, self._takes, self._in_hand = self._takes, self._in_hand, None, None
        if takes is not None:
            takes.close()
        if batch is not None:
            batch.release()

    def __del__(self) -> None:
        self.close()

    def _advance(self) -> Steps[Batch | None]:
        if self._in_hand is not None:
            acknowledgement, self._in_hand = self._in_hand._lease.acknowledge(), None
            yield acknowledgement
        is_drained = False
        if self._takes is not None:
            try:
                self._in_hand = yield from self._takes.take()
            except DrainedError:
                is_drained = True
        # It may have been closed during the wait.
        if is_drained or self._takes is None:
            self.close()
        return self._in_hand


class Stream:
    """A task's batches. Each loop over it is a consumer of its own, and `next` or `anext` works too."""

    def __init__(self, new_takes: Callable[[], Prefetcher]) -> None:
        self._new_takes = new_takes
        self._is_closed = False
        self._loops: weakref.WeakSet[Loop] = weakref.WeakSet()
        self._current = self._new_loop()

    def __iter__(self) -> Loop:
        # Only the `for` statement holds it from now on, so it ends with that.
        loop, self._current = self._current, self._new_loop()
        return loop

    def __next__(self) -> Batch:
        return next(self._current)

    def __aiter__(self) -> Loop:
        return self.__iter__()

    async def __anext__(self) -> Batch:
        return await anext(self._current)

    def close(self) -> None:
        """End the stream, and have the batches in hand offered again."""
        self._is_closed = True
        for loop in list(self._loops):
            loop.close()

    async def aclose(self) -> None:
        self.close()

    def _new_loop(self) -> Loop:
        loop = Loop(self._new_takes())
        self._loops.add(loop)
        if self._is_closed:
            loop.close()
        return loop
