"""Starts a Yuanrong worker on this host, with the metastore, and one on every other host of the Ray cluster."""

import contextlib
import os
import shlex
import sys
from collections.abc import Mapping
from typing import Any

from headrace import _ray
from headrace._ray import join_address, node_address

from ..._backends.servers import Server
from ...utils.logging_utils import get_logger
from ..clients._blobs import plain_settings
from ..clients.yuanrong_client import WORKER_HOSTS, find_package, find_worker, port_of
from .provider import IS_BORROWED, StorageBootstrapProvider

# `dscli` itself may not be on the PATH.
_DSCLI = "import sys; from yr.datasystem.cli.command import main; sys.exit(main())"

logger = get_logger(__name__)


@StorageBootstrapProvider.register_provider("Yuanrong")
def initialize_yuanrong_storage(conf: Any) -> contextlib.ExitStack:
    block = conf.backend.Yuanrong
    settings = plain_settings(block)
    find_package()
    with contextlib.ExitStack() as started:
        block[IS_BORROWED] = not block.auto_init or find_worker(settings) is not None
        if not block[IS_BORROWED]:
            host = settings.get("worker_host") or node_address()
            started.callback(start_worker(settings, host, host).close)
            block[WORKER_HOSTS] = [host, *_start_on_other_hosts(settings, host, started)]
        elif block.auto_init:
            logger.warning("using the Yuanrong worker that is already running on port %s", block.worker_port)
        return started.pop_all()


def start_worker(settings: Mapping[str, Any], host: str, head: str) -> Server:
    given = shlex.split(settings.get("worker_args") or "")
    arguments = [
        *("--worker_address", join_address(host, port_of(settings, "worker_port"))),
        *("--metastore_address", join_address(head, port_of(settings, "metastore_port"))),
        *("--start_metastore_service", str(host == head).lower()),
        *("--arena_per_tenant", "1", "--enable_worker_worker_batch_get", "true"),
        *given,
    ]
    search_path = [str(find_package().parents[1]), os.environ.get("PYTHONPATH")]
    variables = {"PYTHONPATH": os.pathsep.join(filter(None, search_path))}
    if settings.get("enable_rdma"):
        arguments += ["--enable_rdma", "true"]
        variables["UCX_TLS"] = os.environ.get("UCX_TLS", "rc_x")
    if "--remote_h2d_device_ids" in given[:-1]:
        variables["ASCEND_RT_VISIBLE_DEVICES"] = given[given.index("--remote_h2d_device_ids") + 1]
        variables |= {name: os.environ.get(name, "direct") for name in ("DS_D2H_MEMCPY_POLICY", "DS_H2D_MEMCPY_POLICY")}
    variables |= {name: str(value) for name, value in (settings.get("ucx_env_vars") or {}).items()}
    return Server("the Yuanrong worker", [sys.executable, "-c", _DSCLI, "start", "-w", *arguments], None, variables)


class WorkerHost:
    """An actor. Its worker ends with it, and it ends with the process that called `init`."""

    def start(self, settings: Mapping[str, Any], host: str, head: str) -> None:
        self._worker = start_worker(settings, host, head)

    def shutdown(self) -> None:
        self._worker.close()


def _start_on_other_hosts(settings: Mapping[str, Any], head: str, started: contextlib.ExitStack) -> list[str]:
    if not _ray.is_running():
        return []
    import ray

    nodes = {node.ip: node.id for node in _ray.Nodes(None, None).eligible()}
    hosts = [host for host in nodes if host not in (head, node_address())]
    actor_class = _ray.actor_class("WorkerHost", WorkerHost)
    actors = [actor_class.options(scheduling_strategy=_ray.on_node(nodes[host])).remote() for host in hosts]
    # This waits for the workers, so that their ports are free for the next `init`.
    started.callback(_ray.shut_down, actors)
    starts = [actor.start.remote(settings, host, head) for actor, host in zip(actors, hosts, strict=True)]
    ray.get(starts, timeout=_ray.START_SECONDS_MAX)
    return hosts
