"""The controller as a Ray actor."""

from typing import Any

import ray

from ._governor import Governor, sampler_from
from ._hosting import host
from ._server_info import ZMQServerInfo
from ._snapshot import PartitionSnapshot, take_snapshot
from .sampler import SequentialSampler
from .utils.enum_utils import Role


class _Controller:
    def __init__(self, sampler: Any = SequentialSampler, polling_mode: bool = False) -> None:
        sampler = sampler_from(sampler)
        self._server, self._info = host(Role.CONTROLLER)
        governor = Governor.claim(self._info, sampler, polling_mode)
        assert governor is not None, "nobody else knows the new server's secret"
        self._governor = governor
        self._config: Any = None

    def get_zmq_server_info(self) -> ZMQServerInfo:
        return self._info

    def store_config(self, conf: Any) -> None:
        self._config = conf

    def get_config(self) -> Any:
        return self._config

    def register_sampler(self, sampler: Any = SequentialSampler) -> None:
        self._governor.set_sampler(sampler_from(sampler))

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
