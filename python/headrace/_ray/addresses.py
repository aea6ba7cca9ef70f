"""Where the servers of a deployment are reached. It is settled before they start, and holds through restarts."""

import errno
import os
import secrets
import socket
import time
from collections import deque
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from .. import _native
from .._errors import UnavailableError

# Above Ray's worker ports, and below those of torch.distributed and of Kubernetes' node ports.
_PORTS = range(20000, 29000)
_PORT_ATTEMPTS = 64
_REDIAL_SECONDS = 0.1

# Their servers may not have bound them yet.
_recent_ports: deque[int] = deque(maxlen=64)


@dataclass(frozen=True)
class Contact:
    """All that it takes to reach a controller."""

    address: str
    token: str = field(repr=False)
    # Whether it has a data folder, so that it is worth waiting for.
    is_durable: bool = False

    def connect(self) -> _native.Client:
        return connect(self.address, self.token, 0)


@dataclass(frozen=True)
class Node:
    id: str
    # The address that Ray knows it by.
    ip: str
    # The host at which its servers are reached, if that is another.
    advertised: str | None = None

    def listening(self, port: int) -> dict[str, Any]:
        """The settings of a server on it."""
        if self.advertised is None:
            return {"listen": join_address(self.ip, port)}
        # Behind a NAT, the advertised address is none of the node's own.
        everywhere = "::" if ":" in self.advertised else "0.0.0.0"
        return {"listen": join_address(everywhere, port), "advertise": self.advertised}

    def address(self, port: int) -> str:
        return join_address(self.advertised or self.ip, port)


def join_address(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def connect(address: str, token: str | None, patience: float) -> _native.Client:
    """Keeps trying for `patience` seconds while nobody is there."""
    deadline = time.monotonic() + patience
    while True:
        try:
            return _native.connect(address, token).wait()  # type: ignore[no-any-return]
        except UnavailableError:
            if time.monotonic() >= deadline:
                raise
        time.sleep(_REDIAL_SECONDS)


def given_token(token: str | None) -> str | None:
    """Not the user's token file, which other nodes may not share."""
    return (os.environ.get("HEADRACE_TOKEN") or None) if token is None else token


def lasting_port() -> int:
    """A free port of this host that neither the kernel nor Ray hands out, so that it is still free at a restart."""
    ephemeral = _ephemeral_ports()
    ports = [port for port in _PORTS if port not in ephemeral] or _PORTS
    for _ in range(_PORT_ATTEMPTS):
        # Not `random`, which jobs seed alike.
        if (port := secrets.choice(ports)) not in _recent_ports and _is_free(port):
            _recent_ports.append(port)
            return port
    raise UnavailableError(f"found no free port from {_PORTS[0]} to {_PORTS[-1]}")


def _ephemeral_ports() -> range:
    try:
        first, last = map(int, Path("/proc/sys/net/ipv4/ip_local_port_range").read_text().split())
    except OSError:
        return range(0)
    return range(first, last + 1)


def _is_free(port: int) -> bool:
    for family in (socket.AF_INET, socket.AF_INET6):
        try:
            with socket.socket(family) as probe:
                probe.bind(("", port))
        except OSError as error:
            if error.errno == errno.EADDRINUSE:
                return False
    return True
