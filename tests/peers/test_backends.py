"""RayStore, MooncakeStore and Yuanrong, with their real servers. Each has a process of its own, as its library does."""

import os
import sys
import tempfile
from pathlib import Path

import pytest

from peers.isolation import LAUNCHER, execute, loopback_only
from peers.suites import fetch_old_mooncake
from support.waiting import in_background

BACKENDS = ["RayStore", "MooncakeStore", "Yuanrong"]
SECONDS_MAX = 600
pytestmark = pytest.mark.timeout(2 * SECONDS_MAX)


def check(backend, *options, **variables):
    prefix = loopback_only() if backend == "MooncakeStore" else []
    if prefix is None:
        pytest.skip("Mooncake listens on all addresses, and this user cannot make a network namespace")
    files = sorted(map(str, Path(__file__).with_name("backends").glob("check_*.py")))
    command = [*prefix, sys.executable, LAUNCHER, "pytest", "--tb=short", "-p", "no:cacheprovider", *options, *files]
    # The name is short because Ray puts Unix sockets far below it.
    with tempfile.TemporaryDirectory(prefix="", ignore_cleanup_errors=True) as folder:
        status = execute(command, folder, Path(folder, "log"), SECONDS_MAX, TQ_TEST_BACKEND=backend, **variables)
        return status, Path(folder, "log").read_text(errors="replace")


@pytest.fixture(scope="module")
def runs():
    """Side by side, since they mostly wait for servers."""
    return {backend: in_background(check, backend) for backend in BACKENDS}


@pytest.mark.parametrize("backend", BACKENDS)
def test_backend(runs, backend):
    status, output = runs[backend].result()
    print(output[-20000:])
    assert status == 0


def test_the_mooncake_that_nemo_rl_pins():
    """Those checks that between them use all of its flags and calls."""
    search_path = os.pathsep.join(filter(None, [str(fetch_old_mooncake()), os.environ.get("PYTHONPATH")]))
    chosen = "with_their_types or overwrites_and_clears or a_full_backend or a_lost_value"
    status, output = check("MooncakeStore", "-k", chosen, PYTHONPATH=search_path)
    assert (status, "4 passed" in output) == (0, True), output[-20000:]
