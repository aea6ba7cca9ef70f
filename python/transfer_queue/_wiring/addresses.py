"""How a server is reached. Some clients get nothing but this, so the server's secret travels in its `id`."""

from headrace import _native
from headrace._ray import connect, join_address

from ..utils.enum_utils import Role
from ..utils.zmq_utils import SECRET_MARK, ZMQServerInfo

_PORT_NAMES = {Role.CONTROLLER: ("handshake_socket", "request_handle_socket"), Role.STORAGE: ("put_get_socket",)}
# Ends the name of a controller that has a data folder, so that even a first connection waits out a restart.
_DURABLE_MARK = "_durable"


def describe_server(role: Role, address: str, secret: str | None, is_durable: bool = False) -> ZMQServerInfo:
    """Without a secret, clients use the user's token."""
    host, _, port = address.rpartition(":")
    identity = f"{role.value}_{port}{_DURABLE_MARK * is_durable}" + (f"{SECRET_MARK}{secret}" if secret else "")
    return ZMQServerInfo(role, identity, host.strip("[]"), dict.fromkeys(_PORT_NAMES[role], int(port)))


def address_of(info: ZMQServerInfo) -> str:
    return join_address(info.ip, next(iter(info.ports.values())))


def secret_of(info: ZMQServerInfo) -> str | None:
    return str(info.id).partition(SECRET_MARK)[2] or None


def connect_to(controller: ZMQServerInfo) -> _native.Client:
    is_durable = str(controller.id).partition(SECRET_MARK)[0].endswith(_DURABLE_MARK)
    return connect(address_of(controller), secret_of(controller), _native.RESTART_TIME if is_durable else 0)
