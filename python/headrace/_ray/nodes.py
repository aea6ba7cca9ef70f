"""Which of Ray's nodes get servers."""

from collections.abc import Mapping

import ray

from .._errors import InvalidInputError, UnavailableError
from .actors import START_SECONDS_MAX, on_node
from .addresses import Node, lasting_port

_HEAD_RESOURCE = "node:__internal_head__"


def draining_nodes() -> set[str]:
    """The ids of those that Ray is about to end."""
    return set(ray._private.state.state.get_draining_nodes())


def lasting_port_on(node: Node) -> int:
    if node.id == ray.get_runtime_context().get_node_id():
        return lasting_port()
    search = ray.remote(num_cpus=0, scheduling_strategy=on_node(node.id))(lambda: lasting_port())
    return int(ray.get(search.remote(), timeout=START_SECONDS_MAX))


class Nodes:
    def __init__(self, resource: str | None, advertise: Mapping[str, str] | None) -> None:
        if resource is not None and not isinstance(resource, str):
            raise InvalidInputError(f"`required_node_resource` must be the name of a Ray resource, not {resource!r}")
        advertise = {} if advertise is None else advertise
        if not isinstance(advertise, Mapping) or not all(
            isinstance(it, str) for it in [*advertise, *advertise.values()]
        ):
            raise InvalidInputError(f"`advertise` must map the addresses of Ray nodes to hosts, not {advertise!r}")
        self._resource = resource
        self._advertise = {ip.strip("[]"): _bare_host(host) for ip, host in advertise.items()}

    @property
    def are_chosen(self) -> bool:
        return self._resource is not None

    def own(self) -> Node:
        """This process's. It starts a Ray if none is running."""
        own_id = ray.get_runtime_context().get_node_id()
        for node in self._live(None):
            if node.id == own_id:
                return node
        raise UnavailableError("Ray has ended this process's node")

    def home(self) -> Node:
        """This process's, unless Ray drains it, and so starts nothing there. It starts a Ray if none is running."""
        own, draining = self.own(), draining_nodes()
        for node in [own, *self._live(_HEAD_RESOURCE), *self._live(None)]:
            if node.id not in draining:
                return node
        raise UnavailableError("Ray is draining every node")

    def eligible(self) -> list[Node]:
        """Those that get a unit, in the order of their ids."""
        draining = draining_nodes()
        return [node for node in self.living() if node.id not in draining]

    def living(self) -> list[Node]:
        """Those that keep a unit which they have."""
        return self._live(self._resource)

    def require_eligible(self) -> list[Node]:
        if nodes := self.eligible():
            return nodes
        if self.living():
            raise UnavailableError("Ray is draining every node that could have a storage unit")
        raise InvalidInputError(f"no live Ray node has the required_node_resource {self._resource!r}")

    def _live(self, resource: str | None) -> list[Node]:
        live = [it for it in ray.nodes() if it["Alive"] and (resource is None or it["Resources"].get(resource, 0) > 0)]
        addresses = sorted((it["NodeID"], it["NodeManagerAddress"]) for it in live)
        return [Node(node_id, ip, self._advertise.get(ip)) for node_id, ip in addresses]


def _bare_host(host: str) -> str:
    # A node's controller and unit could not share a port.
    if not host or host.count(":") == 1 or "]:" in host:
        raise InvalidInputError(f"`advertise` takes a host without a port, not {host!r}")
    return host.strip("[]")
