"""A TCP proxy on loopback that loses, holds back or changes what passes through it.

Clients on this host bypass it unless `HEADRACE_TRANSPORT` is `tcp`.
"""

import asyncio
import contextlib
import itertools
import socket
import struct
import threading
from collections.abc import Callable
from dataclasses import dataclass

from support import wire
from support.waiting import PATIENCE


@dataclass
class Fault:
    """Cuts the connection that next carries this kind of request."""

    request: str
    # "request" or "reply": the first frame that does not get through.
    loses: str
    # Who learns of the cut: "both", "client" or "nobody".
    tells: str
    # Runs just before the cut.
    meanwhile: Callable[[], object] = lambda: None
    connection: "_Connection | None" = None


def _reset(writer):
    if not writer.is_closing():
        writer.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    writer.transport.abort()


class _Connection:
    def __init__(self, proxy, client, server):
        self.proxy = proxy
        (self.from_client, self.to_client), (self.from_server, self.to_server) = client, server
        self.fault = self.doomed_id = self.service = None
        self.is_cut = False
        self.held = b""
        self.has_server_left = asyncio.Event()

    async def run(self):
        try:
            await asyncio.gather(self._carry_requests(), self._carry_replies())
        finally:
            self.to_client.close()
            self.to_server.close()

    async def deliver_late(self):
        """A server reads in order, so once it has answered the end with its own, it has dealt with the rest."""
        if not self.has_server_left.is_set() and self.fault.tells != "both":
            with contextlib.suppress(OSError):
                self.to_server.write(self.held)
                self.to_server.write_eof()
        await self.has_server_left.wait()

    async def _read(self, reader):
        """Gives each frame with its id. Cell bytes follow no framing, so they come in any pieces, with no id."""
        with contextlib.suppress(OSError, asyncio.IncompleteReadError):
            for count in itertools.count():
                if self.service == wire.SERVICES["bulk"] and count > 1:
                    request, piece = None, await reader.read(1 << 16)
                    if not piece:
                        break
                else:
                    header = await reader.readexactly(wire.HEADER.size)
                    _, _, length, request = wire.HEADER.unpack(header)
                    piece = header + await reader.readexactly(length)
                await self.proxy.is_open.wait()
                yield request, piece
        await self.proxy.is_open.wait()

    async def _carry_requests(self):
        async for request, piece in self._read(self.from_client):
            piece = self.proxy.change_request(self.service, piece)
            if self.proxy.before_bulk_request and self.service == wire.SERVICES["bulk"]:
                await asyncio.to_thread(self.proxy.before_bulk_request, piece)
            if self.service is None:
                hello = wire.unwrap(piece[wire.HEADER.size :])[1]
                self.service = hello[1] if hello.startswith(b"\x08") else wire.SERVICES["controller"]
            if self.service == wire.SERVICES["controller"] and not self.fault:
                self.fault, self.doomed_id = self.proxy.claim_fault(self, piece), request
                if self.fault and self.fault.loses == "request":
                    await self._cut()
            if self.is_cut:
                self.held += piece
            else:
                self.to_server.write(piece)
        if not self.is_cut:
            self.to_server.close()

    async def _carry_replies(self):
        async for request, piece in self._read(self.from_server):
            if self.fault and request == self.doomed_id and not self.is_cut:
                await self._cut()
            if not self.is_cut:
                self.to_client.write(self.proxy.change_reply(self.service, piece))
        self.has_server_left.set()
        if not self.is_cut:
            self.to_client.close()

    async def _cut(self):
        self.is_cut = True
        await asyncio.to_thread(self.fault.meanwhile)
        if self.fault.tells == "both":
            # The server goes first, so that tests need not allow for either order.
            self.to_server.write_eof()
            await (self.from_server.read() if self.fault.loses == "reply" else self.has_server_left.wait())
        if self.fault.tells != "nobody":
            _reset(self.to_client)


class Proxy:
    """`target` can be set later, for a server that has to be told the proxy's `address` when it starts."""

    def __init__(self, target=None):
        self.target = target
        self.refuses = False
        # They get the connection's service, which is `None` for its first frame, and the bytes that are passing.
        self.change_request = self.change_reply = lambda service, piece: piece
        # It runs on a thread, and holds up only its own connection.
        self.before_bulk_request = None
        self.is_open = asyncio.Event()
        self.is_open.set()
        self._faults, self._connections = [], []
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        self._listener = self._run(asyncio.start_server(self._admit, "127.0.0.1", 0))
        self.address = f"127.0.0.1:{self._listener.sockets[0].getsockname()[1]}"

    @contextlib.contextmanager
    def causing(self, fault):
        """Fails unless the fault strikes within the block."""
        self._faults.append(fault)
        yield
        assert fault.connection, f"no {fault.request} came by"
        assert fault.connection.is_cut

    def deliver_late(self, fault):
        """Hands the server what the client sent from the cut on, and waits until the server is through with it."""
        self._run(fault.connection.deliver_late())

    @contextlib.contextmanager
    def partitioned(self):
        """Nothing gets through, on old connections or new ones, until the block ends. Then all of it does."""
        self._call(self.is_open.clear)
        try:
            yield
        finally:
            self._call(self.is_open.set)

    def reset_all(self):
        """What a partition has held back is lost."""
        self._call(lambda: [_reset(end) for it in self._connections for end in (it.to_client, it.to_server)])

    def claim_fault(self, connection, frame):
        kind, _ = wire.unwrap(frame[wire.HEADER.size :])
        if not self._faults or wire.REQUESTS[self._faults[0].request] != kind:
            return None
        self._faults[0].connection = connection
        return self._faults.pop(0)

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self._run(self._stop())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    async def _admit(self, reader, writer):
        with contextlib.closing(writer), contextlib.suppress(OSError, asyncio.CancelledError):
            if not self.refuses:
                server = await asyncio.open_connection(*wire.split_address(self.target))
                self._connections.append(_Connection(self, (reader, writer), server))
                await self._connections[-1].run()

    async def _stop(self):
        self._listener.close()
        others = asyncio.all_tasks() - {asyncio.current_task()}
        for task in others:
            task.cancel()
        await asyncio.gather(*others, return_exceptions=True)

    def _call(self, function):
        async def call():
            function()

        if threading.current_thread() is self._thread:
            function()
        else:
            self._run(call())

    def _run(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result(PATIENCE)
