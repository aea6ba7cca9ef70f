"""Servers' addresses. The names are TransferQueue's; the transport is not ZeroMQ."""

import time
from collections.abc import Mapping
from typing import Any

from headrace import _ray

from ._messages import ZMQMessage, ZMQRequestType
from .enum_utils import Role

__all__ = ["TQ_ZERO_COPY_SERIALIZATION", "ZMQMessage", "ZMQRequestType", "ZMQServerInfo", "process_zmq_server_info"]

# Callers of 0.1.4 set it. It has no effect: tensors are never copied into a message.
TQ_ZERO_COPY_SERIALIZATION = False
# In an `id`, the secret follows it.
SECRET_MARK = "|"


class ZMQServerInfo:
    """A server's address. The name is TransferQueue's; the transport is not ZeroMQ."""

    def __init__(self, role: Role, id: str, ip: str, ports: dict[str, int]) -> None:
        self.role = role
        self.id = id
        self.ip = ip
        self.ports = ports

    def to_addr(self, port_name: str) -> str:
        return f"tcp://{_ray.join_address(self.ip, self.ports[port_name])}"

    def to_dict(self) -> dict[str, Any]:
        return {"role": self.role, "id": self.id, "ip": self.ip, "ports": self.ports}

    def __repr__(self) -> str:
        name = str(self.id).partition(SECRET_MARK)[0]
        return f"ZMQServerInfo(role={self.role}, id={name}, ip={self.ip}, ports={self.ports})"


def process_zmq_server_info(handlers: Any) -> Any:
    """The `ZMQServerInfo` of an actor, or a dict of them for a dict of actors."""
    deadline = time.monotonic() + _ray.START_SECONDS_MAX

    def ask(actor: Any) -> Any:
        return _ray.answer(actor.get_zmq_server_info.remote, repr(actor), deadline)

    return {name: ask(actor) for name, actor in handlers.items()} if isinstance(handlers, Mapping) else ask(handlers)
