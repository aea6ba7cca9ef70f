"""Tells hand-wired units of their controller."""

from concurrent.futures import ThreadPoolExecutor

from headrace import UnavailableError, _native

from ._server_info import ZMQServerInfo, address_of, secret_of
from .utils.logging_utils import get_logger

logger = get_logger(__name__)


def introduce(client: _native.Client, controller: ZMQServerInfo, units: list[ZMQServerInfo]) -> None:
    """A dead unit is an error only if no other is left."""
    # Those that `init` started share the controller's secret, and join it by themselves.
    secret = secret_of(controller)
    strangers = [(address_of(it), secret_of(it) or "") for it in units if secret is None or secret_of(it) != secret]
    try:
        client.introduce(strangers).wait()
    except UnavailableError:
        # Together, so that silent ones are waited for only once.
        with ThreadPoolExecutor(len(strangers) or 1) as threads:
            attempts = [threads.submit(lambda it: client.introduce([it]).wait(), unit) for unit in strangers]
        failures = [failure for attempt in attempts if (failure := attempt.exception())]
        if len(failures) == len(strangers):
            raise
        for failure in failures:
            if not isinstance(failure, UnavailableError):
                raise failure from None
            logger.warning("going on without a unit: %s", failure)
