"""Addresses for servers that are started again."""

import contextlib
import socket


@contextlib.contextmanager
def lasting_address():
    """Its port is given to no other socket while no server listens there."""
    with socket.socket() as holder:
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{holder.getsockname()[1]}"
