"""The actor classes that callers may start by hand."""

import functools
import os
from typing import Any

from headrace import _native, _ray


def server_actor(name: str, methods: type) -> Any:
    """Its constructor gets `_settle`, which reads a `data_dir` as the process that starts the actor would."""
    return _pass_origin(_ray.actor_class(name, methods))


def _pass_origin(maker: Any) -> Any:
    maker.remote = functools.partial(_start, maker.remote)
    if hasattr(maker, "options"):
        maker.options = functools.partial(_with_options, maker.options)
    return maker


def _with_options(options: Any, /, *arguments: Any, **keywords: Any) -> Any:
    return _pass_origin(options(*arguments, **keywords))


def _start(remote: Any, /, *arguments: Any, **keywords: Any) -> Any:
    settle = functools.partial(_ray.settle_data_dir, default=_native.default_data_dir(), directory=os.getcwd())
    return remote(*arguments, _settle=settle, **keywords)
