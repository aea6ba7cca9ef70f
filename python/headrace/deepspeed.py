"""Has DeepSpeed swap through Headrace."""

import functools
import importlib
from collections.abc import Callable
from types import SimpleNamespace

from . import swap
from ._errors import Error

__all__ = ["install"]


def install(timeout: float = swap._TIMEOUT_SECONDS) -> None:
    """Puts `headrace.swap` in the place of DeepSpeed's `async_io` module, which is then never compiled.

    Call it in every rank, before `deepspeed.zero.Init` and `deepspeed.initialize`. Calling it again does no harm.
    `timeout` is that of the handles which DeepSpeed makes.
    """
    builder = importlib.import_module("deepspeed.ops.op_builder").AsyncIOBuilder
    # Such an accelerator has one placeholder class for all the modules that it lacks.
    if getattr(builder, "NAME", None) != "async_io":
        raise Error("DeepSpeed has no `async_io` module for this accelerator, so there is none to replace")

    calls: list[Callable[..., object]] = [swap.aio_handle, swap.aio_read, swap.aio_write]
    module = SimpleNamespace(**{call.__name__: functools.partial(call, timeout=timeout) for call in calls})

    def load(self: object, verbose: bool = False) -> SimpleNamespace:
        return module

    builder.load = load
