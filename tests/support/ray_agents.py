"""Lets a Ray node start on a busy machine. It imports nothing from the tests, so that scripts can load it by its path.

A raylet aborts if its agents, which are Python processes, take 15 s to say which ports they have chosen. No setting
changes that time, but it does not wait for a port that it was given.
"""

import contextlib
import inspect
import os
import socket

from ray._raylet import DASHBOARD_AGENT_LISTEN_PORT_NAME, persist_port

_SETTINGS = ("metrics_agent_port", "metrics_export_port", "dashboard_agent_listen_port", "runtime_env_agent_port")
# Above those of Ray's workers and of Headrace's servers, and below those that the kernel hands out.
_PORTS = range(30000, 32768)
_claims = []


def with_chosen_ports(start_raylet):
    """To take the place of that function of `ray._private.services`."""

    def start(*arguments, **options):
        # How long the first runtime environment may wait for its agent.
        os.environ.setdefault("RAY_agent_register_timeout_ms", "300000")
        given = inspect.signature(start_raylet).bind(*arguments, **options).arguments
        given |= {name: given[name] or _claim_port() for name in _SETTINGS}
        # This one reaches the raylet only through the agent's file.
        port = given["dashboard_agent_listen_port"]
        persist_port(given["session_dir"], given["node_id"], DASHBOARD_AGENT_LISTEN_PORT_NAME, port)
        return start_raylet(**given)

    return start


def _claim_port():
    """The UDP port of the same number keeps other tests off it, until this process ends."""
    for port in _PORTS:
        with contextlib.suppress(OSError), socket.socket(type=socket.SOCK_DGRAM) as claim, socket.socket() as probe:
            claim.bind(("127.0.0.1", port))
            probe.bind(("127.0.0.1", port))
            _claims.append(claim.dup())
            return port
    raise AssertionError("no port is free for Ray's agents")
