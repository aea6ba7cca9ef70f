"""Servers' addresses. The names are TransferQueue's; the transport is not ZeroMQ."""

import time
from collections.abc import Mapping
from typing import Any

from .._legacy.messages import ZMQMessage, ZMQRequestType
from .._server_info import ZMQServerInfo

__all__ = ["TQ_ZERO_COPY_SERIALIZATION", "ZMQMessage", "ZMQRequestType", "ZMQServerInfo", "process_zmq_server_info"]

# Callers of 0.1.4 set it. It has no effect: tensors are never copied into a message.
TQ_ZERO_COPY_SERIALIZATION = False


def process_zmq_server_info(handlers: Any) -> Any:
    """The `ZMQServerInfo` of an actor, or a dict of them for a dict of actors."""
    from headrace._ray import actors

    deadline = time.monotonic() + actors.START_SECONDS_MAX

    def ask(actor: Any) -> Any:
        return actors.answer(actor.get_zmq_server_info.remote, repr(actor), deadline)

    return {name: ask(actor) for name, actor in handlers.items()} if isinstance(handlers, Mapping) else ask(handlers)
