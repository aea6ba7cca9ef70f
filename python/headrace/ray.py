"""Headrace across a Ray cluster. Unlike `headrace` itself, this imports Ray."""

import contextlib
import functools
import os
import secrets
import time
from collections.abc import Mapping
from typing import Any, Literal

from . import _native, _ray
from ._client import Client
from ._connection import Connection
from ._errors import InvalidInputError, NotFoundError, UnavailableError
from ._ray import START_SECONDS_MAX, Contact, Fleet
from ._ray.actors import ActorEndedError, pause
from ._ray.addresses import given_token
from ._ray.launching import NAMESPACE, Plan, controller_name, find_units
from ._server import Folders

__all__ = ["Deployment", "connect", "start", "stop"]

_DEFAULT_NAME = "default"

# By name, for forked children, which cannot ask Ray.
_known: dict[str, Contact] = {}


class Deployment(contextlib.AbstractContextManager["Deployment"]):
    """A controller and its storage units. Unless detached, they end with the process that called `start`."""

    def __init__(self, name: str, fleet: Fleet) -> None:
        self._name = name
        self._fleet = fleet
        self._metrics_address: str | None = None

    @property
    def address(self) -> str:
        """The controller's, for the commands and for clients outside of Ray. It stays the same through restarts."""
        return self._fleet.contact.address

    @property
    def metrics_address(self) -> str | None:
        return self._metrics_address

    def wait(self, timeout: float = START_SECONDS_MAX) -> None:
        """Wait until the controller runs, and has the unit of every eligible node: after a restart, or a new node.

        By then, all cells that those units find in a data folder are served.
        """
        deadline = _deadline(timeout)
        _ray.require_own_ray("wait in the parent")
        if not _ray.is_running():
            raise UnavailableError(f"the deployment {self._name!r} has ended, or this process has left its cluster")
        self._metrics_address = _ray.answer(self._fleet.controller.metrics_address.remote, "the controller", deadline)
        self._fleet.wait(deadline)

    def close(self) -> None:
        """Stop, and drop all that is not in a data folder. Detached servers keep running, until `stop`.

        In a forked child this does nothing.
        """
        self._fleet.close()

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __reduce__(self) -> Any:
        raise InvalidInputError("a Deployment stays in its process; others call headrace.ray.connect with its name")

    def __repr__(self) -> str:
        return f"<headrace.ray.Deployment {self._name!r} at {self.address}>"


def start(
    name: str = _DEFAULT_NAME,
    *,
    memory: int | str | None = None,
    controller_memory: int | str | None = None,
    data_dir: str | os.PathLike[str] | Literal[False] | None = None,
    spill_dir: Folders | None = None,
    disk: int | str | None = None,
    keep_warm: float | None = None,
    required_node_resource: str | None = None,
    advertise: Mapping[str, str] | None = None,
    metrics: str | None = None,
    token: str | None = None,
    encrypt: bool | None = None,
    detached: bool = False,
    timeout: float = START_SECONDS_MAX,
) -> Deployment:
    """Start a controller on this node, and a storage unit on every eligible node, now and as nodes join.

    Whichever of them dies is restarted: from the data folder, or else empty. They reserve no Ray CPU. The unit of a
    node that Ray drains, or that an autoscaler could remove, moves its cells to the others. Unless it is detached or
    has a data folder, the controller runs on threads of this process, which need no GIL.

    Args:
        name: What `connect` finds it by, from any job of the cluster.
        memory: Each unit's byte budget. This, `spill_dir`, `disk` and `keep_warm` are those of `headrace.serve`.
        controller_memory: The byte budget for keys, tags and bookkeeping. The default follows the units'.
        data_dir: A folder that keeps all that a call has confirmed, at the same path on every node. The default is
            this process's `HEADRACE_DATA_DIR`, and `False` is none at all.
        required_node_resource: Only nodes that have this Ray resource are eligible.
        advertise: `{a node's address in Ray: the host at which to reach its servers}`, where the two differ.
        metrics: "host:port" of this node at which to serve Prometheus metrics.
        token: The secret. The default is `HEADRACE_TOKEN`, or else a new one, which only `connect` gives out.
        encrypt: Whether to encrypt all TCP connections, or none. The default is `HEADRACE_ENCRYPT`, or else those
            between hosts.
        detached: Keep the servers running after this job, until `stop`. If they are running already, with the same
            settings, this returns them.
        timeout: Seconds to wait for the servers.
    """
    deadline = _deadline(timeout)
    _check_name(name)
    if not isinstance(detached, bool):
        raise InvalidInputError(f"`detached` must be True or False, not {detached!r}")
    settings = {
        "memory": memory,
        "controller_memory": controller_memory,
        "data_dir": None if data_dir is False else _ray.settle_data_dir(data_dir),
        "spill_dir": spill_dir,
        "disk": disk,
        "keep_warm": keep_warm,
        "required_node_resource": required_node_resource,
        "advertise": advertise,
        "metrics": metrics,
        "encrypt": _ray.settle_encrypt(encrypt),
    }
    plan = Plan(name, settings, secrets.token_hex(8) if detached else None)
    nodes = plan.nodes
    _ray.require_own_ray("start the deployment in the parent")
    nodes.home()
    nodes.require_eligible()
    with contextlib.ExitStack() as cleanup:
        while not (fleet := plan.start_controller(token)) and not (found := _find_same(plan, token, deadline)):
            pause(deadline, f"the earlier deployment {name!r} did not end in time")
        if fleet:
            cleanup.callback(fleet.end)
        else:
            assert found is not None
            plan, fleet = found
            cleanup.callback(fleet.close)
        plan.end_earlier_units()
        plan.define_units(fleet)
        fleet.start_units()
        deployment = Deployment(name, fleet)
        deployment.wait(max(deadline - time.monotonic(), 0))
        _ray.answer(fleet.controller.open.remote, "the controller", deadline)
        if not detached:
            fleet.watch()
        cleanup.pop_all()
    _known[name] = fleet.contact
    return deployment


def stop(name: str = _DEFAULT_NAME) -> None:
    """End a deployment of this Ray cluster, whichever job has started it. Its data folder stays, and is free again."""
    _check_name(name)
    _ray.require_own_ray("stop the deployment in the parent")
    # It goes first, since it would start units.
    if controller := _ray.find_actor(controller_name(name), NAMESPACE):
        _ray.shut_down([controller])
    units = find_units(name)
    if not controller and not units:
        raise NotFoundError(f"this Ray cluster has no deployment {name!r}")
    _ray.shut_down(list(units.values()))
    _known.pop(name, None)


def connect(name: str = _DEFAULT_NAME, *, timeout: float = START_SECONDS_MAX) -> Client:
    """Connect to a deployment of this Ray cluster, waiting for up to `timeout` if it is starting or restarting.

    The client does not use Ray. Without a data folder, it works again after a restart of the controller only once a
    checkpoint is loaded. A forked child reaches only a deployment that its parent has started or connected to, and
    waits only for one that has a data folder. A pickle of the client, or of a partition, finds the deployment by its
    name in any process of the cluster.
    """
    deadline = _deadline(timeout)
    _check_name(name)
    contact = _contact(name, deadline)
    patience = min(deadline - time.monotonic(), _native.RESTART_TIME) if contact.is_durable else 0
    native = _ray.connect(contact.address, contact.token, patience)
    return Client(Connection(contact.address, functools.partial(_find_again, name), native=native))


def _find_again(name: str) -> tuple[str, str] | None:
    """For a client that came in a pickle, which holds no token. Stored pickles call this by name."""
    can_ask = name in _known if _ray.has_inherited_ray() else _ray.is_running()
    if not can_ask:
        return None
    contact = _contact(name, _deadline(START_SECONDS_MAX))
    return contact.address, contact.token


def _contact(name: str, deadline: float) -> Contact:
    if name not in _known or not _ray.has_inherited_ray():
        _known[name] = _find(name, deadline)
    return _known[name]


def _find(name: str, deadline: float) -> Contact:
    _ray.require_own_ray(f"connect to {name!r} before the fork")
    if found := _ray.find_ready(controller_name(name), NAMESPACE, "contact", f"the controller of {name!r}", deadline):
        return found[1]  # type: ignore[no-any-return]
    raise UnavailableError(f"this Ray cluster has no deployment {name!r}; call headrace.ray.start first")


def _find_same(wanted: Plan, token: str | None, deadline: float) -> tuple[Plan, Fleet] | None:
    """The deployment that has the name, if it is the detached one that is wanted. `None` if it has just ended."""
    if (controller := _ray.find_actor(controller_name(wanted.name), NAMESPACE)) is None:
        return None
    try:
        plan, contact = _ray.answer(controller.describe.remote, f"the controller of {wanted.name!r}", deadline)
    except ActorEndedError:
        return None
    refusal = f"this Ray cluster has a deployment {wanted.name!r} already"
    if plan.run is None or wanted.run is None:
        raise InvalidInputError(f"{refusal}; connect to it, or stop it")
    differing = [f"{name}={value!r}" for name, value in plan.settings.items() if value != wanted.settings[name]]
    if given_token(token) not in (None, contact.token):
        differing.append("another token")
    if differing:
        raise InvalidInputError(f"{refusal}, with {', '.join(differing)}; connect to it, or stop it")
    return plan, plan.adopt(controller, contact)


def _check_name(name: str) -> None:
    if not isinstance(name, str) or not name or not name.isprintable():
        raise InvalidInputError(f"a deployment's name must be printable text, not {name!r}")


def _deadline(timeout: float) -> float:
    if not isinstance(timeout, int | float) or not timeout >= 0:
        raise InvalidInputError(f"`timeout` must be 0 or more seconds, not {timeout!r}")
    # Ray counts milliseconds in an integer.
    return time.monotonic() + min(timeout, 1e9)
