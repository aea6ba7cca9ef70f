"""How a command that was given no address finds a deployment on the current Ray cluster."""

import multiprocessing
import os
import socket
import time
from multiprocessing.connection import Connection
from urllib.parse import urlsplit

from .._errors import Error, InvalidInputError, NotFoundError, UnavailableError
from .addresses import Contact
from .presence import is_installed

_NAME_VARIABLE = "HEADRACE_RAY_DEPLOYMENT"
_DROP_IN_NAME = "transfer_queue"
_DROP_IN_ACTOR = "TransferQueueController"
_SEARCH_SECONDS_MAX = 60.0
_PROBE_SECONDS_MAX = 3.0


def direct_command(default_address: str) -> None:
    """Sets the variables that the command reads, for this process alone. It starts no other."""
    if contact := _discover(default_address):
        os.environ.update(HEADRACE_ADDRESS=contact.address, HEADRACE_TOKEN=contact.token)


def _discover(default_address: str) -> Contact | None:
    """`None` if the command is to dial its default: a server is there, or there is no Ray cluster to ask."""
    wanted = os.environ.get(_NAME_VARIABLE) or None
    if wanted is None and (not is_installed() or _listens(default_address)):
        return None
    # Ray takes over signals, writes to the terminal, and has no deadline for a silent cluster.
    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(duplex=False)
    child = context.Process(target=_report, args=(wanted, sender))
    child.start()
    sender.close()
    try:
        if not receiver.poll(_SEARCH_SECONDS_MAX):
            raise UnavailableError(f"Ray did not answer within {_SEARCH_SECONDS_MAX:g} s; give an address")
        outcome: Contact | str | None = receiver.recv()
    except EOFError:
        raise UnavailableError("Ray ended the process that joined it; try `ray status`, or give an address") from None
    finally:
        child.kill()
        child.join()
    if isinstance(outcome, str):
        raise UnavailableError(f"{'' if wanted else f'no server is at {default_address}, and '}{outcome}")
    return outcome


def _listens(address: str) -> bool:
    parts = urlsplit(f"//{address}")
    try:
        socket.create_connection((parts.hostname, parts.port or 0), _PROBE_SECONDS_MAX).close()
    except OSError:
        return False
    return True


def _report(wanted: str | None, sender: Connection) -> None:
    silence = os.open(os.devnull, os.O_WRONLY)
    for descriptor in 1, 2:
        os.dup2(silence, descriptor)
    try:
        outcome: Contact | str | None = _search(wanted)
    except Error as error:
        outcome = str(error)
    except Exception as error:
        outcome = f"Ray could not be asked: {error}"
    sender.send(outcome)


def _search(wanted: str | None) -> Contact | None:
    import ray

    # Ray would pick any of them, and the command might then read or drain another job's deployment.
    if not os.environ.get("RAY_ADDRESS") and len(running := ray._private.services.find_gcs_addresses()) > 1:
        choices = ", ".join(sorted(running))
        raise InvalidInputError(f"this host has several Ray clusters; set RAY_ADDRESS to one of {choices}")
    try:
        cluster = ray._private.services.get_ray_address_from_environment("auto", None)
    except ConnectionError:
        if wanted is None:
            return None
        raise UnavailableError(f"{_NAME_VARIABLE} is set, but no Ray cluster runs here; set RAY_ADDRESS") from None
    # Ray would keep trying for minutes, and its note of the latest cluster outlasts a crash.
    if not _listens(cluster.rpartition("//")[2]):
        raise UnavailableError(f"no Ray cluster answers at {cluster}")
    ray.init(cluster, log_to_driver=False)
    try:
        return _choose(wanted, f"the Ray cluster at {cluster}")
    finally:
        ray.shutdown()


def _choose(wanted: str | None, cluster: str) -> Contact:
    from .actors import find_actor, find_ready, list_actors
    from .launching import NAMESPACE, controller_name

    suffix = controller_name("")
    places = {it.removesuffix(suffix): (it, NAMESPACE) for it in list_actors(NAMESPACE) if it.endswith(suffix)}
    # TransferQueue's own controller has the same name.
    if hasattr(find_actor(_DROP_IN_ACTOR, _DROP_IN_NAME), "contact"):
        places[_DROP_IN_NAME] = _DROP_IN_ACTOR, _DROP_IN_NAME
    names = ", ".join(map(repr, sorted(places)))
    if not places:
        raise NotFoundError(f"{cluster} has no Headrace deployment")
    if wanted is None and len(places) > 1:
        raise InvalidInputError(f"{cluster} has several deployments; set {_NAME_VARIABLE} to one of {names}")
    if (name := wanted or next(iter(places))) not in places:
        raise NotFoundError(f"{cluster} has no deployment {name!r}, which {_NAME_VARIABLE} names; it has {names}")
    deadline = time.monotonic() + _SEARCH_SECONDS_MAX / 2
    if found := find_ready(*places[name], "contact", f"the controller of {name!r}", deadline):
        return found[1]  # type: ignore[no-any-return]
    raise UnavailableError(f"the deployment {name!r} has just ended")
