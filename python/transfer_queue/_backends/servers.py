"""A backend's package and servers: finding them, and starting servers that end with this process."""

import importlib.util
import os
import re
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from urllib.parse import urlsplit

from headrace import UnavailableError

from . import supervisor

_START_SECONDS_MAX = 120.0
_PROBE_SECONDS = 3.0
_LOG_TAIL_BYTES = 2000


def require_package(module: str, backend: str, extra: str, distribution: str) -> Path:
    """The package's folder. It is not imported."""
    try:
        found = importlib.util.find_spec(module)
    except (ImportError, ValueError):
        found = None
    if found is None or found.origin is None:
        raise ImportError(
            f"the backend {backend} needs a package: pip install {distribution}, which is Headrace's extra [{extra}]",
            name=module,
        )
    return Path(found.origin).parent


def split_address(address: object, setting: str) -> tuple[str, int]:
    try:
        parts = urlsplit(address if "://" in str(address) else f"//{address}")  # type: ignore[call-overload]
        if parts.hostname and parts.port:
            return parts.hostname, parts.port
    except ValueError:
        pass
    raise ValueError(f"{setting} must be host:port, not {address!r}")


def reach(host: str, port: int) -> str | None:
    """This host's own address on the way there, or `None` if nothing listens."""
    try:
        with socket.create_connection((host, port), _PROBE_SECONDS) as connection:
            return str(connection.getsockname()[0])
    except OSError:
        return None


def await_answer(host: str, port: int, answers: Callable[[], bool]) -> None:
    """Or the server's end. The libraries keep the GIL as they disconnect, so a silent one would freeze the process."""
    while reach(host, port) and not answers():
        time.sleep(0.5)


def free_port(host: str) -> int:
    with socket.create_server((host, 0), family=socket.AF_INET6 if ":" in host else socket.AF_INET) as listener:
        return int(listener.getsockname()[1])


def is_own_address(host: str) -> bool:
    try:
        return bool(free_port(host))
    except OSError:
        return False


def _remedy_for(output: str) -> str:
    if missing := re.search(r"(\S+): cannot open shared object file", output):
        return f"Install the system package that has {missing[1]}, on every host"
    return "Check its addresses and ports in the configuration, or start it yourself and set auto_init to false"


class Server:
    """Runs in a temporary folder, which holds its log."""

    def __init__(
        self,
        name: str,
        command: list[str],
        is_ready: Callable[[], object] | None = None,
        variables: Mapping[str, str] | None = None,
    ) -> None:
        """Without `is_ready`, the command leaves a daemon behind, which is ready once the command has succeeded."""
        self._owner = os.getpid()
        self.folder = Path(tempfile.mkdtemp(prefix="hr"))
        with (self.folder / "log").open("wb") as log:
            self._supervisor = subprocess.Popen(
                [sys.executable, "-I", "-S", supervisor.__file__, str(self._owner), str(self.folder), *command],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env={**os.environ, **(variables or {})},
                start_new_session=True,
            )
        try:
            with (self.folder / "log").open("rb") as log:
                if problem := self._await_start(is_ready):
                    output = log.read()[-_LOG_TAIL_BYTES:].decode(errors="replace")
                    raise UnavailableError(f"{name} {problem}. {_remedy_for(output)}. Its output ends:\n{output}")
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        if os.getpid() == self._owner:
            self._supervisor.terminate()
            self._supervisor.wait()

    def _await_start(self, is_ready: Callable[[], object] | None) -> str | None:
        deadline, status_file = time.monotonic() + _START_SECONDS_MAX, self.folder / supervisor.STATUS_FILE
        while time.monotonic() < deadline:
            if not self.folder.exists():
                return "could not be run"
            if status_file.exists():
                status = int(status_file.read_text())
                return None if status == 0 and is_ready is None else f"ended with status {status}"
            if is_ready is not None and is_ready():
                return None
            time.sleep(0.05)
        return f"did not start within {_START_SECONDS_MAX:g} s"
