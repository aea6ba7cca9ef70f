"""Tells hand-wired units of their controller."""

from concurrent.futures import ThreadPoolExecutor

from headrace import UnavailableError, _native

from ..utils.logging_utils import get_logger
from ..utils.zmq_utils import ZMQServerInfo
from .addresses import address_of, secret_of

logger = get_logger(__name__)


def register_units(client: _native.Client, controller: ZMQServerInfo, units: list[ZMQServerInfo]) -> None:
    """A dead unit is an error only if no other is left."""
    # Those that `init` started share the controller's secret, and join it by themselves.
    secret = secret_of(controller)
    hand_wired = [(address_of(it), secret_of(it) or "") for it in units if secret is None or secret_of(it) != secret]
    try:
        client.introduce(hand_wired).wait()
    except UnavailableError:
        # Together, so that silent ones are waited for only once.
        with ThreadPoolExecutor(len(hand_wired) or 1) as threads:
            attempts = [threads.submit(lambda it: client.introduce([it]).wait(), unit) for unit in hand_wired]
        failures = [failure for attempt in attempts if (failure := attempt.exception())]
        if len(failures) == len(hand_wired):
            raise
        for failure in failures:
            if not isinstance(failure, UnavailableError):
                raise failure from None
            logger.warning("going on without a unit: %s", failure)
