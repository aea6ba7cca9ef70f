"""How a server is reached. Some clients get nothing but this, so the server's secret travels in its `id`."""

from headrace import _native
from headrace._ray import join_address

from ..utils.enum_utils import Role
from ..utils.zmq_utils import SECRET_MARK, ZMQServerInfo

_PORT_NAMES = {Role.CONTROLLER: ("handshake_socket", "request_handle_socket"), Role.STORAGE: ("put_get_socket",)}


def describe_server(role: Role, address: str, secret: str | None) -> ZMQServerInfo:
    """Without a secret, clients use the user's token."""
    host, _, port = address.rpartition(":")
    identity = f"{role.value}_{port}" + (f"{SECRET_MARK}{secret}" if secret else "")
    return ZMQServerInfo(role, identity, host.strip("[]"), dict.fromkeys(_PORT_NAMES[role], int(port)))


def address_of(info: ZMQServerInfo) -> str:
    return join_address(info.ip, next(iter(info.ports.values())))


def secret_of(info: ZMQServerInfo) -> str | None:
    return str(info.id).partition(SECRET_MARK)[2] or None


def connect_to(controller: ZMQServerInfo) -> _native.Client:
    return _native.connect(address_of(controller), secret_of(controller)).wait()  # type: ignore[no-any-return]
