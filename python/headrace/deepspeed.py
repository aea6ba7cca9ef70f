"""Has DeepSpeed swap through Headrace."""

import importlib
from types import ModuleType

from . import swap
from ._errors import Error

__all__ = ["install"]


def install() -> None:
    """Puts `headrace.swap` in the place of DeepSpeed's `async_io` module, which is then never compiled.

    Call it in every rank, before `deepspeed.zero.Init` and `deepspeed.initialize`. Calling it again does no harm.
    """
    builder = importlib.import_module("deepspeed.ops.op_builder").AsyncIOBuilder
    # Such an accelerator has one placeholder class for all the modules that it lacks.
    if getattr(builder, "NAME", None) != "async_io":
        raise Error("DeepSpeed has no `async_io` module for this accelerator, so there is none to replace")

    def load(self: object, verbose: bool = False) -> ModuleType:
        return swap

    builder.load = load
