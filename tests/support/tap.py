"""A proxy on loopback that records the bytes that pass, and can change them. It knows nothing of frames."""

import contextlib
import socket
import threading

from support.wire import open_socket


class Tap:
    """`target` can be set later, for a server that has to be told the tap's `address` when it starts."""

    def __init__(self, target=None):
        self.target, self.seen = target, []
        # It gets whether the piece goes to the server, how many have before it on that connection, and the piece.
        self.change = lambda is_request, count, piece: piece
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.address = f"127.0.0.1:{self._listener.getsockname()[1]}"
        threading.Thread(target=self._admit, daemon=True).start()

    def has_seen(self, secret):
        return any(secret in stream for stream in self.seen)

    def _admit(self):
        with contextlib.suppress(OSError):
            while True:
                client = self._listener.accept()[0]
                server = open_socket(self.target)
                for ends in [(client, server, True), (server, client, False)]:
                    threading.Thread(target=self._carry, args=ends, daemon=True).start()

    def _carry(self, source, sink, is_request):
        stream, count = bytearray(), 0
        self.seen.append(stream)
        with contextlib.suppress(OSError):
            while piece := source.recv(1 << 16):
                stream += piece
                sink.sendall(self.change(is_request, count, piece))
                count += 1
        with contextlib.suppress(OSError), sink:
            sink.shutdown(socket.SHUT_RDWR)

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        with self._listener:
            self._listener.shutdown(socket.SHUT_RDWR)
