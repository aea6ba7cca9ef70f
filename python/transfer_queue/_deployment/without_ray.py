"""A deployment at `HEADRACE_ADDRESS`, or in this process."""

import contextlib
import os
from dataclasses import replace
from typing import Any

import headrace
from headrace import _native, _ray

from .._control.configurator import Configurator, LastingConfigurator, Settings, sampler_from
from .._wiring import configuration
from .._wiring.addresses import address_of, describe_server
from ..utils.enum_utils import Role
from . import backend_setup
from .record import Deployment

ADDRESS_VARIABLE = "HEADRACE_ADDRESS"

# Where this process has met a server with a data folder, which is worth waiting for.
_durable_addresses: set[str] = set()


def await_restart() -> None:
    if (address := os.environ.get(ADDRESS_VARIABLE, "")) in _durable_addresses:
        _ray.connect(address, None, _native.RESTART_TIME).close()


def find_or_start(address: str, conf: Any) -> Deployment:
    """The server counts as started by the first live process that gives it a configuration."""
    configured = None if conf is None else _configure(_deployment_at(address, configuration.over_defaults(conf)))
    if configured is None or configured.stop is None:
        return _deployment_at(address, backend_setup.inherited_config(conf))
    return replace(configured, has_lasting_controller=True)


def _deployment_at(address: str, config: Any) -> Deployment:
    # Fails with a clear error if the address is malformed, or nobody is there.
    with contextlib.closing(_ray.connect(address, None, 0)) as probe:
        is_durable = probe.is_durable
    (_durable_addresses.add if is_durable else _durable_addresses.discard)(address)
    if config.backend.SimpleStorage.get("data_dir") is not None and not is_durable:
        raise ValueError(f"data_dir is set, but the server at {address} has no data folder; start it with --data-dir")
    config.controller.zmq_info = describe_server(Role.CONTROLLER, address, None, is_durable)
    config.backend.SimpleStorage.zmq_info = {}
    return Deployment(config, controller=address)


def _configure(deployment: Deployment, is_own: bool = False) -> Deployment:
    settings = deployment.config.controller
    wanted = Settings(sampler_from(settings.sampler), settings.polling_mode, configuration.rows_max(deployment.config))
    if first := Configurator.claim(settings.zmq_info, wanted, is_own=is_own):
        with contextlib.ExitStack() as cleanup:
            configurator = LastingConfigurator(first, settings.zmq_info, wanted)
            deployment.renew_settings = configurator.renew
            cleanup.callback(configurator.close)
            if (metrics := deployment.config.metrics).enabled:
                exporter = _native.Exporter(address_of(settings.zmq_info), None, f"127.0.0.1:{metrics.port}")
                cleanup.callback(exporter.stop)
                metrics.endpoint = exporter.address
            if configuration.has_backend(deployment.config):
                deployment.storage = backend_setup.start(deployment.config, cleanup)
                backend_setup.export(deployment.config, cleanup)
            deployment.stop = cleanup.pop_all().close
    return deployment


def embed(config: Any) -> Deployment:
    with contextlib.ExitStack() as cleanup:
        settings = configuration.controller_settings(config)
        settings |= configuration.unit_settings(config.backend.SimpleStorage, settings["data_dir"])
        native = _native.Server("all", **settings)
        server = cleanup.enter_context(headrace.Server(native, None))
        deployment = _configure(_deployment_at(server.address, config), is_own=True)
        cleanup.callback(_durable_addresses.discard, server.address)
        if deployment.stop is not None:
            cleanup.callback(deployment.stop)
        # Child processes find it by this.
        os.environ[ADDRESS_VARIABLE] = server.address
        cleanup.callback(os.environ.pop, ADDRESS_VARIABLE, None)
        deployment.stop = cleanup.pop_all().close
    return deployment
