"""The controller as a Ray actor."""

import contextlib
import functools
import os
from collections.abc import Callable
from typing import Any, TypeVar

import ray

from headrace import UnavailableError, _native, _ray

from ._control.configurator import Configurator, Settings, sampler_from
from ._control.sampler_memory import SamplerMemory
from ._control.snapshot import PartitionSnapshot, take_snapshot
from ._wiring import configuration
from ._wiring.actors import server_actor
from ._wiring.addresses import address_of, describe_server, secret_of
from .sampler import BaseSampler, SequentialSampler
from .utils.enum_utils import Role
from .utils.zmq_utils import ZMQServerInfo

_Server = TypeVar("_Server", bound="_native.Server | _ray.Elsewhere")


class _Controller:
    def __init__(
        self,
        sampler: Any = SequentialSampler,
        polling_mode: bool = False,
        data_dir: str | os.PathLike[str] | None = None,
        _place: tuple[_ray.Contact, dict[str, Any] | None] | None = None,
        _settle: Callable[[Any], str | None] = _ray.settle_data_dir,
    ) -> None:
        """`init` gives `_place`, the contact and the server's settings with which Ray restarts it.

        It gives no settings if it runs the server itself. The sampler is then with that, until one is registered here.
        """
        self._settings: dict[str, Any] = dict.fromkeys(("config", "metrics_port", "sampler", "sampler_memory"))
        if _place is None or _place[1] is not None:
            self._settings["sampler"] = sampler_from(sampler)
        self._polling_mode = polling_mode
        self._exporter: _native.Exporter | None = None
        self._host = self._saved = None
        if _place is None:
            folder = _settle(data_dir)
            self._is_durable = folder is not None
            self._server, secret = _ray.start_standalone("controller", data_dir=folder)
            self._configure(self._server, secret)
            return

        contact, settings = _place
        self._is_durable = contact.is_durable
        self._saved = _ray.SavedSettings(configuration.RAY_NAMESPACE, contact.address)
        self._settings |= self._saved.recall(*self._settings)

        def start() -> "_native.Server | _ray.Elsewhere":
            server = _ray.Elsewhere(contact) if settings is None else _ray.start_controller_server(contact, settings)
            return self._configure(server, contact.token)

        self._host = _ray.Host(start)

    def _configure(self, server: _Server, secret: str) -> _Server:
        with contextlib.ExitStack() as cleanup:
            cleanup.callback(server.stop)
            self._info = describe_server(Role.CONTROLLER, server.address, secret, self._is_durable)
            sampler, config = self._settings["sampler"], self._settings["config"]
            config = config.unpack() if isinstance(config, _ray.Packed) else config
            settings = Settings(sampler, self._polling_mode, None if config is None else configuration.rows_max(config))
            configurator = Configurator.claim(self._info, settings, is_own=True, memory=self._memory_of(sampler))
            if configurator is None:
                raise UnavailableError("the controller has not yet noticed the end of this actor's last process")
            cleanup.callback(configurator.close)
            self._own_configurator = configurator
            if (port := self._settings["metrics_port"]) is not None:
                self._export(port)
            cleanup.pop_all()
        return server

    def _memory_of(self, sampler: BaseSampler | None) -> SamplerMemory | None:
        """Rows outlast this process if Ray restarts it, so what the sampler has said of them has to."""
        if self._saved is None or sampler is None:
            return None
        keep = functools.partial(self._remember, "sampler_memory")
        return SamplerMemory(sampler, keep, self._settings["sampler_memory"])

    def _export(self, port: int) -> None:
        listen = _ray.join_address(ray.util.get_node_ip_address(), port)
        self._exporter = _native.Exporter(address_of(self._info), secret_of(self._info), listen)

    def _await_start(self) -> None:
        if self._host is not None:
            self._host.running()

    @property
    def _configurator(self) -> Configurator:
        self._await_start()
        return self._own_configurator

    def _remember(self, name: str, value: Any) -> None:
        if self._saved is not None:
            self._saved.keep(name, value)
        self._settings[name] = value

    def get_zmq_server_info(self) -> ZMQServerInfo:
        self._await_start()
        return self._info

    def contact(self) -> _ray.Contact:
        """For the `headrace` command."""
        info = self.get_zmq_server_info()
        return _ray.Contact(address_of(info), secret_of(info) or "", self._is_durable)

    def store_config(self, conf: Any) -> None:
        self._remember("config", conf)

    def store_packed_config(self, pickled: bytes, references: list[Any]) -> None:
        """It spares this process the import of omegaconf."""
        self.store_config(_ray.Packed(pickled, references))

    def get_config(self) -> Any:
        """`None` until `init` has stored it, and while the deployment ends."""
        if self._host is not None and self._host.is_stopped:
            return None
        self._await_start()
        return self._settings["config"]

    def shutdown(self) -> None:
        """Frees the data folder."""
        (self._host or self._server).stop()

    def register_sampler(self, sampler: Any = SequentialSampler) -> None:
        sampler = sampler_from(sampler)
        configurator = self._configurator
        self._remember("sampler_memory", None)
        configurator.set_sampler(sampler, self._memory_of(sampler))
        self._remember("sampler", sampler)

    def start_metrics(self, port: int = 0) -> str:
        """Serve Prometheus metrics of the whole deployment. Gives "host:port", the same at each call."""
        self._await_start()
        if self._exporter is None:
            self._export(port := port or _ray.lasting_port())
            self._remember("metrics_port", port)
        assert self._exporter is not None
        return self._exporter.address

    def register_storage_units_for_metrics(self, storage_unit_infos: Any) -> None:
        """The exporter finds the units by itself."""

    def create_partition(self, partition_id: str) -> bool:
        """Whether it is new."""
        return bool(self._configurator.sampling.create(partition_id).wait())

    def list_partitions(self) -> list[str]:
        return list(self._configurator.sampling.partitions().wait())

    def clear_partition(self, partition_id: str, clear_consumption: bool = True) -> None:
        """Row ids are never reused, so marks of consumption cannot outlive their rows, whatever the flag says."""
        self._configurator.client.remove(partition_id).wait()

    def get_partition_snapshot(self, partition_id: str) -> PartitionSnapshot | None:
        return take_snapshot(self._configurator.sampling, partition_id)

    # The names of 0.1.4.
    get_partition = get_partition_snapshot

    def delete_partition(self, partition_id: str) -> bool:
        """Whether there was one."""
        existed = partition_id in self.list_partitions()
        self.clear_partition(partition_id)
        return existed

    def clear(self, partition_id: str, clear_consumption: bool = True) -> bool:
        return self.delete_partition(partition_id)


TransferQueueController = server_actor("TransferQueueController", _Controller)
