"""Runs a test that is written for the blocking calls on their asynchronous twins."""

import asyncio

import headrace


class Twin:
    """Stands in for a partition, a batch or weights. Each call goes to the `_async` method, on a loop of its own."""

    def __init__(self, target):
        self._target = target

    def __getattr__(self, name):
        twin = getattr(self._target, f"{name}_async", None)
        if twin is None:
            return getattr(self._target, name)
        return lambda *arguments, **options: _run(twin(*arguments, **options))

    def stream(self, *arguments, **options):
        return _Iterator(aiter(self._target.stream_async(*arguments, **options)))

    def items(self):
        return _Iterator(self._target.items_async(), asyncio.new_event_loop())

    def __len__(self):
        return len(self._target)

    def __enter__(self):
        return _run(self._target.__aenter__())

    def __exit__(self, *exception):
        return _run(self._target.__aexit__(*exception))


class _Iterator:
    def __init__(self, batches, loop=None):
        """An asynchronous generator needs one loop throughout."""
        self._batches, self._loop = batches, loop

    def __iter__(self):
        return self

    def __next__(self):
        try:
            return (self._loop.run_until_complete if self._loop else _run)(anext(self._batches))
        except StopAsyncIteration:
            raise StopIteration from None

    def __del__(self):
        if self._loop:
            self._loop.close()


def _run(coroutine):
    result = asyncio.run(coroutine)
    return Twin(result) if isinstance(result, headrace.Batch | headrace.WeightsVersion) else result
