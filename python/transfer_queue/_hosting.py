"""A server inside a Ray actor. It runs on threads of its own, so the actor's GIL is no concern of its clients."""

import secrets
from typing import Any

import ray

from headrace import _native

from ._server_info import ZMQServerInfo, describe_server, join_address
from .utils.enum_utils import Role


def host(role: Role, **settings: Any) -> tuple[_native.Server, ZMQServerInfo]:
    """Start a server on this node's address, with a secret of its own."""
    secret, listen = secrets.token_hex(32), join_address(ray.util.get_node_ip_address(), 0)
    kind: Any = "controller" if role is Role.CONTROLLER else "unit"
    server = _native.Server(kind, listen=listen, token=secret, **settings)
    return server, describe_server(role, server.address, secret)
