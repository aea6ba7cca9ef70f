"""The controller as a Ray actor."""

import contextlib
from typing import Any

import ray

from headrace import _native
from headrace._ray.addresses import Contact, join_address, lasting_port
from headrace._ray.hosting import Host

from . import _config
from ._governor import Governor, sampler_from
from ._hosting import host
from ._server_info import ZMQServerInfo, address_of, describe_server, secret_of
from ._snapshot import PartitionSnapshot, take_snapshot
from .sampler import SequentialSampler
from .utils.enum_utils import Role


class _Controller:
    def __init__(
        self,
        sampler: Any = SequentialSampler,
        polling_mode: bool = False,
        _place: tuple[Contact, dict[str, Any]] | None = None,
    ) -> None:
        """`init` gives `_place`, the contact and the server's settings with which Ray restarts it."""
        self._settings: dict[str, Any] = {"sampler": sampler_from(sampler), "config": None, "metrics_port": None}
        self._polling_mode = polling_mode
        self._exporter: _native.Exporter | None = None
        self._host = self._keepsakes = None
        if _place is None:
            self._server, secret = host("controller")
            self._govern(self._server, secret)
            return

        # Here, since the stand-ins for Ray that some hand-wired callers use have no key-value store.
        from ._keepsakes import Keepsakes

        contact, settings = _place
        self._keepsakes = Keepsakes(contact.address)
        self._settings |= self._keepsakes.recall(*self._settings)
        self._host = Host(
            lambda: self._govern(_native.Server("controller", token=contact.token, **settings), contact.token)
        )

    def _govern(self, server: _native.Server, secret: str) -> _native.Server:
        with contextlib.ExitStack() as cleanup:
            cleanup.callback(server.stop)
            self._info = describe_server(Role.CONTROLLER, server.address, secret)
            governor = Governor.claim(self._info, self._settings["sampler"], self._polling_mode)
            assert governor is not None, "only this actor configures its server"
            self._own_governor = governor
            if (config := self._settings["config"]) is not None and not _config.has_backend(config):
                governor.sampling.configure(rows_max=config.backend[_config.BACKEND].total_storage_size).wait()
            if (port := self._settings["metrics_port"]) is not None:
                self._export(port)
            cleanup.pop_all()
        return server

    def _export(self, port: int) -> None:
        listen = join_address(ray.util.get_node_ip_address(), port)
        self._exporter = _native.Exporter(address_of(self._info), secret_of(self._info), listen)

    def _await_start(self) -> None:
        if self._host is not None:
            self._host.running()

    @property
    def _governor(self) -> Governor:
        self._await_start()
        return self._own_governor

    def _remember(self, name: str, value: Any) -> None:
        if self._keepsakes is not None:
            self._keepsakes.keep(name, value)
        self._settings[name] = value

    def get_zmq_server_info(self) -> ZMQServerInfo:
        self._await_start()
        return self._info

    def store_config(self, conf: Any) -> None:
        self._remember("config", conf)

    def get_config(self) -> Any:
        self._await_start()
        return self._settings["config"]

    def register_sampler(self, sampler: Any = SequentialSampler) -> None:
        sampler = sampler_from(sampler)
        self._governor.set_sampler(sampler)
        self._remember("sampler", sampler)

    def start_metrics(self, port: int = 0) -> str:
        """Serve Prometheus metrics of the whole deployment. Gives "host:port", the same at each call."""
        self._await_start()
        if self._exporter is None:
            self._export(port := port or lasting_port())
            self._remember("metrics_port", port)
        assert self._exporter is not None
        return self._exporter.address

    def register_storage_units_for_metrics(self, storage_unit_infos: Any) -> None:
        """The exporter finds the units by itself."""

    def create_partition(self, partition_id: str) -> bool:
        """Whether it is new."""
        return bool(self._governor.sampling.create(partition_id).wait())

    def list_partitions(self) -> list[str]:
        return list(self._governor.sampling.partitions().wait())

    def clear_partition(self, partition_id: str, clear_consumption: bool = True) -> None:
        """Row ids are never reused, so marks of consumption cannot outlive their rows, whatever the flag says."""
        self._governor.client.remove(partition_id).wait()

    def get_partition_snapshot(self, partition_id: str) -> PartitionSnapshot | None:
        return take_snapshot(self._governor.sampling, partition_id)

    # The names of 0.1.4.
    get_partition = get_partition_snapshot

    def delete_partition(self, partition_id: str) -> bool:
        """Whether there was one."""
        existed = partition_id in self.list_partitions()
        self.clear_partition(partition_id)
        return existed

    def clear(self, partition_id: str, clear_consumption: bool = True) -> bool:
        return self.delete_partition(partition_id)


# A subclass, so that Ray pickles the methods by reference and still shows the familiar name.
TransferQueueController: Any = ray.remote(num_cpus=0)(type("TransferQueueController", (_Controller,), {}))
