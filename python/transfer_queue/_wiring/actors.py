"""The actor classes that callers may start by hand."""

import functools
import os
import re
from typing import Any

from headrace import _native, _ray

_INSTALLERS = {"pip", "uv"}
# As a requirement's name, or in its URL or path. Headrace's own extra has the same name, in brackets.
_ORIGINAL = re.compile(r"(^|/|#egg=)transfer[-_.]?queue(?![\w/]|-[a-z])", re.IGNORECASE)


def server_actor(name: str, methods: type) -> Any:
    """Its constructor gets `_settle`, which reads a `data_dir` as the process that starts the actor would."""
    return _pass_origin(_ray.actor_class(name, methods))


def _pass_origin(maker: Any) -> Any:
    maker.remote = functools.partial(_start, maker.remote)
    if hasattr(maker, "options"):
        maker.options = functools.partial(_with_options, maker.options)
    return maker


def _with_options(options: Any, /, *arguments: Any, **keywords: Any) -> Any:
    if _INSTALLERS.intersection(keywords.get("runtime_env") or ()):
        keywords["runtime_env"] = _without_original(keywords["runtime_env"])
    return _pass_origin(options(*arguments, **keywords))


def _without_original(environment: Any) -> dict[str, Any]:
    """NeMo-RL has Ray install TransferQueue for these actors, where it would take the place of this package."""
    from ray.runtime_env import RuntimeEnv

    # Ray reads files of requirements, and gives each installer's settings one form.
    settings = dict(RuntimeEnv(**environment))
    for installer in _INSTALLERS.intersection(settings):
        given = settings.pop(installer)
        if packages := [it for it in given["packages"] if not _ORIGINAL.search(it.strip())]:
            settings[installer] = {**given, "packages": packages}
    return settings


def _start(remote: Any, /, *arguments: Any, **keywords: Any) -> Any:
    settle = functools.partial(_ray.settle_data_dir, default=_native.default_data_dir(), directory=os.getcwd())
    return remote(*arguments, _settle=settle, **keywords)
