"""Runs a test that is written for the blocking calls on their asynchronous twins."""

import asyncio

import headrace


class Twin:
    """Stands in for a partition or a batch. Each call goes to the `_async` method, on a loop of its own."""

    def __init__(self, target):
        self._target = target

    def __getattr__(self, name):
        twin = getattr(self._target, f"{name}_async", None)
        if twin is None:
            return getattr(self._target, name)
        return lambda *arguments, **options: _run(twin(*arguments, **options))

    def stream(self, *arguments, **options):
        return _Iterator(aiter(self._target.stream_async(*arguments, **options)))

    def __len__(self):
        return len(self._target)

    def __enter__(self):
        return _run(self._target.__aenter__())

    def __exit__(self, *exception):
        return _run(self._target.__aexit__(*exception))


class _Iterator:
    def __init__(self, batches):
        self._batches = batches

    def __iter__(self):
        return self

    def __next__(self):
        try:
            return _run(anext(self._batches))
        except StopAsyncIteration:
            raise StopIteration from None


def _run(coroutine):
    result = asyncio.run(coroutine)
    return Twin(result) if isinstance(result, headrace.Batch) else result
