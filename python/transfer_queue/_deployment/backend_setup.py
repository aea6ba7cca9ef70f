"""Starts the backend that a configuration names, and tells child processes of it."""

import contextlib
import json
import os
from typing import Any

from .._wiring import configuration
from ..storage.bootstrap import StorageBootstrapProvider
from ..storage.managers import StorageManagerFactory
from ..utils.logging_utils import get_logger

# Without Ray there is no actor to keep the configuration. This has its `backend` block, as JSON.
VARIABLE = "HEADRACE_BACKEND"

logger = get_logger(__name__)


def start(config: Any, cleanup: contextlib.ExitStack) -> Any:
    """The provider's handles."""
    name = config.backend.storage_backend
    provider = StorageBootstrapProvider.get_provider(name)
    if provider is None:
        StorageManagerFactory._find(name)
        logger.info("the storage backend %s has no bootstrap provider, so no servers are started", name)
        return None
    handles = provider(config)
    if isinstance(handles, contextlib.ExitStack):
        cleanup.enter_context(handles)
    return handles


def export(config: Any, cleanup: contextlib.ExitStack) -> None:
    from omegaconf import OmegaConf

    name = config.backend.storage_backend
    block = OmegaConf.to_container(config.backend[name], resolve=True)
    os.environ[VARIABLE] = json.dumps({"storage_backend": name, name: block}, default=lambda _: None)
    cleanup.callback(os.environ.pop, VARIABLE, None)


def inherited_config(conf: Any) -> Any:
    """For a process that attaches without Ray. It uses the backend in the environment, or else that of its `conf`."""
    if not (text := os.environ.get(VARIABLE)):
        backend = None if conf is None else configuration.over_defaults(conf).backend
        is_built_in = backend is None or backend.storage_backend == configuration.BACKEND
        return configuration.over_defaults(None if is_built_in else {"backend": backend})
    try:
        return configuration.over_defaults({"backend": dict(json.loads(text))})
    except (TypeError, ValueError) as error:
        raise ValueError(f"{VARIABLE} must be a configuration's `backend` block, as JSON: {error}") from error
