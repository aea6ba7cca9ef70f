"""How a server is reached. Some clients get nothing but this, so the server's secret travels in its `id`."""

from typing import Any

from headrace import _native
from headrace._ray.addresses import join_address

from .utils.enum_utils import Role

_SECRET_MARK = "|"
_PORT_NAMES = {Role.CONTROLLER: ("handshake_socket", "request_handle_socket"), Role.STORAGE: ("put_get_socket",)}


class ZMQServerInfo:
    """A server's address. The name is TransferQueue's; the transport is not ZeroMQ."""

    def __init__(self, role: Role, id: str, ip: str, ports: dict[str, int]) -> None:
        self.role = role
        self.id = id
        self.ip = ip
        self.ports = ports

    def to_addr(self, port_name: str) -> str:
        return f"tcp://{join_address(self.ip, self.ports[port_name])}"

    def to_dict(self) -> dict[str, Any]:
        return {"role": self.role, "id": self.id, "ip": self.ip, "ports": self.ports}

    def __repr__(self) -> str:
        name = str(self.id).partition(_SECRET_MARK)[0]
        return f"ZMQServerInfo(role={self.role}, id={name}, ip={self.ip}, ports={self.ports})"


def describe_server(role: Role, address: str, secret: str | None) -> ZMQServerInfo:
    """Without a secret, clients use the user's token."""
    host, _, port = address.rpartition(":")
    identity = f"{role.value}_{port}" + (f"{_SECRET_MARK}{secret}" if secret else "")
    return ZMQServerInfo(role, identity, host.strip("[]"), dict.fromkeys(_PORT_NAMES[role], int(port)))


def address_of(info: ZMQServerInfo) -> str:
    return join_address(info.ip, next(iter(info.ports.values())))


def secret_of(info: ZMQServerInfo) -> str | None:
    return str(info.id).partition(_SECRET_MARK)[2] or None


def connect_to(controller: ZMQServerInfo) -> _native.Client:
    return _native.connect(address_of(controller), secret_of(controller)).wait()  # type: ignore[no-any-return]
