"""Just enough of the protocol to pick frames out of a stream, and to play a peer that misbehaves."""

import socket
import struct

from support.waiting import PATIENCE

VERSION = 4
# The magic, the version, the message's length and the request's id.
HEADER = struct.Struct("<2sHIQ")
SERVICES = {"controller": 0, "unit": 1, "bulk": 2, "link": 3}
REQUESTS = {
    "Hello": 1,
    "Proof": 2,
    "Ping": 3,
    "Identify": 5,
    "Retry": 7,
    "Join": 10,
    "Publish": 12,
    "List": 14,
    "Clear": 15,
    "Acknowledge": 18,
    "ListSetAside": 22,
    "ListLost": 26,
    "Write": 42,
    "Read": 43,
    "Measure": 44,
    "Fetch": 61,
    "Commit": 84,
}
FAILURE, DONE, CHALLENGE, WELCOME = 1, 2, 3, 4


def split_address(address):
    host, _, port = address.rpartition(":")
    return host.strip("[]"), int(port)


def open_socket(address):
    return socket.create_connection(split_address(address), timeout=PATIENCE)


def varint(number):
    return bytes([number]) if number < 0x80 else bytes([number & 0x7F | 0x80]) + varint(number >> 7)


def field(number, value):
    if isinstance(value, int):
        return varint(number << 3) + varint(value)
    return varint(number << 3 | 2) + varint(len(value)) + value


def frame(kind, message=b"", version=VERSION, request=0):
    body = field(kind, message)
    return HEADER.pack(b"HR", version, len(body), request) + body


def _split_varint(data):
    end = next(position for position, byte in enumerate(data) if byte < 0x80) + 1
    return sum((byte & 0x7F) << 7 * position for position, byte in enumerate(data[:end])), data[end:]


def unwrap(body):
    """The kind of a request or reply, and the message in it."""
    key, rest = _split_varint(body)
    return key >> 3, _split_varint(rest)[1]


def receive(peer):
    """The version, kind and message of the next frame."""
    with peer.makefile("rb", buffering=0) as stream:
        _, version, length, _ = HEADER.unpack(stream.read(HEADER.size))
        return version, *unwrap(stream.read(length))
