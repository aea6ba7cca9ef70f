"""Notes when each of verl's processes is in a call of `transfer_queue`. `verl_training.py` has verl import this."""

import functools
import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import transfer_queue as tq

# All that verl's trainer, workers and agent loop call in a step.
CALLS = {
    tq: ["kv_batch_put", "kv_batch_get", "kv_list", "kv_clear", "kv_changes", "async_kv_put", "async_kv_batch_put"],
    tq.TransferQueueClient: ["async_kv_retrieve_meta", "async_kv_retrieve_keys", "async_get_data", "async_put"],
}
LOG = os.open(os.environ["VERL_PROBE_LOG"], os.O_WRONLY | os.O_CREAT | os.O_APPEND)


@contextmanager
def noting(name: str, options: dict[str, Any]) -> Iterator[None]:
    if options.get("timeout"):
        name = "wait"
    elif options.get("tag") == {"status": "finished"}:
        name = "close"
    start = time.monotonic()
    yield
    os.write(LOG, f"{start} {time.monotonic()} {name} {os.getpid()}\n".encode())


def probed(name: str, call: Callable[..., Any]) -> Callable[..., Any]:
    def blocking(*arguments: Any, **options: Any) -> Any:
        with noting(name, options):
            return call(*arguments, **options)

    async def awaiting(*arguments: Any, **options: Any) -> Any:
        with noting(name, options):
            return await call(*arguments, **options)

    return functools.wraps(call)(awaiting if name.startswith("async_") else blocking)


for owner, names in CALLS.items():
    for name in names:
        if hasattr(owner, name):  # TransferQueue has no `kv_changes`
            setattr(owner, name, probed(name, getattr(owner, name)))
