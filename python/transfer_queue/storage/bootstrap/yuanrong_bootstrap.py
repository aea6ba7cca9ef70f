"""Starts a Yuanrong worker on this host, with the metastore, and one on every other host of the Ray cluster."""

import contextlib
import os
import shlex
import sys
from collections.abc import Mapping
from typing import Any

from headrace._ray.addresses import join_address

from ..._backends.servers import Server, node_address
from ...utils.logging_utils import get_logger
from ..clients._blobs import plain_settings
from ..clients.yuanrong_client import WORKER_HOSTS, find_package, find_worker, port_of
from .provider import IS_BORROWED, StorageBootstrapProvider

# `dscli` itself may not be on the PATH.
_DSCLI = "import sys; from yr.datasystem.cli.command import main; sys.exit(main())"
_START_SECONDS_MAX = 600.0
_STOP_SECONDS_MAX = 10.0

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

    def stop(self) -> None:
        self._worker.close()


def _start_on_other_hosts(settings: Mapping[str, Any], head: str, started: contextlib.ExitStack) -> list[str]:
    ray = sys.modules.get("ray")
    if ray is None or not ray.is_initialized():
        return []
    from headrace._ray.actors import on_node

    nodes = {node["NodeManagerAddress"]: node["NodeID"] for node in ray.nodes() if node["Alive"]}
    hosts = [host for host in nodes if host not in (head, node_address())]
    actor_class = ray.remote(num_cpus=0)(WorkerHost)
    actors = [actor_class.options(scheduling_strategy=on_node(nodes[host])).remote() for host in hosts]
    started.callback(_stop, actors)
    starts = [actor.start.remote(settings, host, head) for actor, host in zip(actors, hosts, strict=True)]
    ray.get(starts, timeout=_START_SECONDS_MAX)
    return hosts


def _stop(actors: list[Any]) -> None:
    """Waits for the workers, so that their ports are free for the next `init`."""
    import ray

    from headrace._ray.actors import kill

    if actors and ray.is_initialized():
        ray.wait([actor.stop.remote() for actor in actors], num_returns=len(actors), timeout=_STOP_SECONDS_MAX)
    kill(actors)
