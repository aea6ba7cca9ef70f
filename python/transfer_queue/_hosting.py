"""A hand-wired server inside a Ray actor. Nothing restarts it."""

import secrets
from typing import Any

import ray

from headrace import _native
from headrace._ray.addresses import join_address


def host(kind: Any, **settings: Any) -> tuple[_native.Server, str]:
    """Start a server on this node's address. Gives it with its secret, which is its own."""
    secret, listen = secrets.token_hex(32), join_address(ray.util.get_node_ip_address(), 0)
    return _native.Server(kind, listen=listen, token=secret, **settings), secret
