"""Servers' addresses. The names are TransferQueue's; the transport is not ZeroMQ."""

from collections.abc import Mapping
from typing import Any

from .._legacy.messages import ZMQMessage, ZMQRequestType
from .._server_info import ZMQServerInfo

__all__ = ["TQ_ZERO_COPY_SERIALIZATION", "ZMQMessage", "ZMQRequestType", "ZMQServerInfo", "process_zmq_server_info"]

# Callers of 0.1.4 set it. It has no effect: tensors are never copied into a message.
TQ_ZERO_COPY_SERIALIZATION = False


def process_zmq_server_info(handlers: Any) -> Any:
    """The `ZMQServerInfo` of an actor, or a dict of them for a dict of actors."""
    import ray

    if not isinstance(handlers, Mapping):
        return ray.get(handlers.get_zmq_server_info.remote())
    return dict(
        zip(handlers, ray.get([actor.get_zmq_server_info.remote() for actor in handlers.values()]), strict=True)
    )
