import asyncio
import atexit
import functools
import os
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import AbstractAsyncContextManager, AbstractContextManager

from . import _native
from ._running import IS_AWAITED, Blocking, Steps, blocking, opening_twin

Folders = str | os.PathLike[str] | Sequence[str | os.PathLike[str]]

# A server runs until it is closed, even if the caller keeps only its address.
_running: set["Server"] = set()


@atexit.register
def _close_all() -> None:
    """Spill files would otherwise stay until the next start."""
    for server in list(_running):
        server.close()


class Server(AbstractContextManager["Server"], AbstractAsyncContextManager["Server"]):
    """A controller and a storage unit on threads of this process. They never need the GIL. Made by `serve`."""

    def __init__(self, native: _native.Server, exporter: _native.Exporter | None) -> None:
        self._native = native
        self._exporter = exporter
        _running.add(self)

    @property
    def address(self) -> str:
        """What to pass to `connect`."""
        return self._native.address

    @property
    def metrics_address(self) -> str | None:
        """Where the metrics are served, if they were asked for."""
        return None if self._exporter is None else self._exporter.address

    def close(self) -> None:
        """Stop, and drop all that is not in a data folder. In a forked child this does nothing."""
        if self._exporter is not None:
            self._exporter.stop()
        self._native.stop()
        _running.discard(self)

    async def close_async(self) -> None:
        await asyncio.to_thread(self.close)

    def __exit__(self, *exception: object) -> None:
        self.close()

    async def __aexit__(self, *exception: object) -> None:
        await self.close_async()

    def __repr__(self) -> str:
        return f"<headrace.Server at {self.address}>"


@blocking
def serve(
    memory: int | str | None = None,
    *,
    controller_memory: int | str | None = None,
    data_dir: str | os.PathLike[str] | None = None,
    spill_dir: Folders | None = None,
    disk: int | str | None = None,
    listen: str | None = None,
    advertise: str | None = None,
    metrics: str | None = None,
    keep_warm: float | None = None,
    token: str | None = None,
    encrypt: bool | None = None,
) -> Steps[Server]:
    """Start a server in this process.

    Args:
        memory: The byte budget, such as "4GiB". The default is half of the memory that the process may use.
        controller_memory: The byte budget for keys, tags and bookkeeping. The default follows `memory`.
        data_dir: A folder that keeps all that a call has confirmed, for the next server that is given it. The default
            is `HEADRACE_DATA_DIR`. It is the disk tier too.
        spill_dir: A folder, or one on each of several disks, to which cells move when memory runs short.
        disk: The byte budget of the data folder, or of the spill folders together. The default is 90% of what is free.
        listen: "host:port". The default is a free port on loopback.
        advertise: The host, with or without a port, at which others reach it, if that is not where it listens.
        metrics: "host:port" at which to serve Prometheus metrics, to anyone who can reach it.
        keep_warm: Seconds for which freed memory is kept for reuse before it goes back to the system; 900 by default.
        token: The secret for TCP clients. The default is `HEADRACE_TOKEN`, or else the user's token file.
        encrypt: Whether to encrypt all TCP connections, or none. The default is `HEADRACE_ENCRYPT`, or else those
            between hosts.
    """
    data_dir = _native.default_data_dir() if data_dir is None else data_dir
    start = functools.partial(
        _native.Server,
        "all",
        listen=listen,
        advertise=advertise,
        memory=memory,
        controller_memory=controller_memory,
        data_dir=data_dir,
        spill_dir=spill_dir,
        disk=disk,
        keep_warm=keep_warm,
        token=token,
        encrypt=encrypt,
    )
    # A start takes a millisecond, but a recovery can take seconds.
    native = (yield from _start_on_thread(start)) if data_dir is not None and (yield IS_AWAITED) else start()
    try:
        return Server(native, None if metrics is None else _native.Exporter(native.address, token, metrics))
    except BaseException:
        native.stop()
        raise


serve_async = opening_twin(serve)


def _start_on_thread(start: Callable[[], _native.Server]) -> Steps[_native.Server]:
    started: Future[_native.Server] = Future()
    try:
        yield Blocking(lambda: started.set_result(start()))
    except BaseException:
        # The thread goes on after a cancellation.
        started.add_done_callback(lambda _: started.result().stop())
        raise
    return started.result()
