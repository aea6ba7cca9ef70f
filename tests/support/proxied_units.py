"""Deployments with a proxy on one side of their only unit."""

import contextlib
from types import SimpleNamespace

import psutil

import headrace
from support.processes import Processes
from support.proxy import Proxy


@contextlib.contextmanager
def proxied_transfers():
    """Clients reach the unit through the proxy, and the controller without."""
    with Proxy() as proxy, Processes() as processes:
        controller = processes.serve("--controller-only")
        unit = processes.serve("--join", controller.address, "--memory", "16M", "--advertise", proxy.address)
        [bound] = [it.laddr for it in psutil.Process(unit.pid).net_connections() if it.status == psutil.CONN_LISTEN]
        proxy.target = f"{bound.ip}:{bound.port}"
        with headrace.connect(controller.address) as client:
            yield SimpleNamespace(address=controller.address, proxy=proxy, train=client.partition("train"))


@contextlib.contextmanager
def proxied_link():
    """The unit reaches the controller through the proxy, and clients reach both without."""
    with Processes() as processes:
        controller = processes.serve("--controller-only")
        with Proxy(controller.address) as proxy, headrace.connect(controller.address) as client:
            unit = processes.serve("--join", proxy.address, "--memory", "16M")
            yield SimpleNamespace(address=controller.address, proxy=proxy, unit=unit, train=client.partition("train"))
