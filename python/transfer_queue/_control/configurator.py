"""Gives a controller its settings and its sampler."""

import contextlib
import math
import threading
import time
from dataclasses import dataclass
from typing import Any

from headrace import Error, UnavailableError, _native

from .. import sampler as built_in
from .._wiring.addresses import connect_to
from .._wiring.configuration import TIMEOUT_VARIABLE, number_from_environment
from ..sampler import BaseSampler
from ..utils.zmq_utils import ZMQServerInfo
from .sampler_host import SamplerHost
from .sampler_memory import SamplerMemory

# While one call of a user's sampler runs, all other fetches wait.
_CALL_SECONDS_MAX = 30.0
# It asks now and then, since a call that waited would keep all others of the process off their fastest path.
_RENEWAL_SECONDS = 0.5
_CLAIM_PAUSE_SECONDS = 0.1

_KINDS: dict[type, str] = {
    built_in.SequentialSampler: "Sequential",
    built_in.GRPOGroupNSampler: "Groups",
    built_in.RankAwareSampler: "RankAware",
    built_in.SeqlenBalancedSampler: "Balanced",
}


def sampler_from(setting: Any) -> BaseSampler:
    """From `controller.sampler`: a built-in sampler's name, a class or an instance."""
    if isinstance(setting, str):
        names = {kind.__name__: kind for kind in _KINDS}
        if setting not in names:
            raise ValueError(f"there is no sampler {setting!r}; the built-in ones are {', '.join(names)}")
        setting = names[setting]
    sampler = setting() if isinstance(setting, type) and issubclass(setting, BaseSampler) else setting
    if not isinstance(sampler, BaseSampler):
        raise TypeError(f"the sampler must be a subclass or an instance of BaseSampler, not {setting!r}")
    return sampler


@dataclass(frozen=True)
class Settings:
    # `None` leaves the controller the one that it has.
    sampler: BaseSampler | None
    polling_mode: bool
    rows_max: int | None


class Configurator:
    """The one client that configures a controller. A user's sampler lives in its process."""

    def __init__(self, client: _native.Client) -> None:
        self.client = client
        self.sampling = _native.Sampling(client)

    @classmethod
    def claim(
        cls, controller: ZMQServerInfo, settings: Settings, *, is_own: bool = False, memory: SamplerMemory | None = None
    ) -> "Configurator | None":
        """`None` if the controller has a live configurator already.

        One that has lost its connection is given time to come back, unless the controller `is_own`, in this process.
        """
        configurator = cls(connect_to(controller))
        try:
            while (is_claimed := configurator.sampling.claim_settings(is_own).wait()) is None:
                time.sleep(_CLAIM_PAUSE_SECONDS)
            if is_claimed:
                configurator.configure(settings, memory)
                return configurator
        except BaseException:
            configurator.close()
            raise
        configurator.close()
        return None

    def set_sampler(self, sampler: BaseSampler, memory: SamplerMemory | None = None) -> None:
        # An instance whose methods have been replaced is no longer the built-in sampler.
        kind = "Hosted" if any(map(callable, vars(sampler).values())) else _KINDS.get(type(sampler), "Hosted")
        sizes = [1 if kind == "Hosted" else getattr(sampler, name, 1) for name in ("n_samples_per_prompt", "dp_size")]
        # Those that wait behind a stalled call must have time left.
        call_seconds = min((number_from_environment(TIMEOUT_VARIABLE) or math.inf) / 2, _CALL_SECONDS_MAX)
        self.sampling.set_sampler(kind, sizes[0], sizes[1], call_seconds).wait()
        if kind == "Hosted":
            SamplerHost(self.sampling, sampler, memory or SamplerMemory(sampler), call_seconds)

    def close(self) -> None:
        self.client.close()

    def configure(self, settings: Settings, memory: SamplerMemory | None = None) -> None:
        reserved, timeout = map(number_from_environment, ("TQ_PRE_ALLOC_SAMPLE_NUM", TIMEOUT_VARIABLE))
        reserved_rows = 1 if reserved is None else int(reserved)
        is_polling, rows_max = bool(settings.polling_mode), settings.rows_max
        self.sampling.configure(
            is_polling=is_polling, timeout=timeout, reserved_rows=reserved_rows, rows_max=rows_max
        ).wait()
        if settings.sampler is not None:
            self.set_sampler(settings.sampler, memory)


class LastingConfigurator:
    """For a controller that a supervisor restarts. Without a data folder it comes back with no settings."""

    def __init__(self, first: Configurator, controller: ZMQServerInfo, settings: Settings) -> None:
        self._current, self._controller, self._settings = first, controller, settings
        self._lock = threading.Lock()
        self._is_closed = threading.Event()
        threading.Thread(target=self._watch, name="headrace-configurator", daemon=True).start()

    def renew(self) -> None:
        """Configures the controller again, unless it has a live configurator."""
        with self._lock:
            try:
                if self._current.sampling.claim_settings().wait():
                    self._current.configure(self._settings)
            except UnavailableError as error:
                if "has restarted" not in str(error):
                    raise
                # Rows count from 0 again, so the batches that the sampler has kept would name other rows.
                if (sampler := self._settings.sampler) is not None:
                    for partition in list(vars(sampler).get("_states", ())):
                        sampler.clear_cache(partition)
                if successor := Configurator.claim(self._controller, self._settings):
                    self._current.close()
                    self._current = successor

    def close(self) -> None:
        self._is_closed.set()
        self._current.close()
        # A renewal that was under way may have made another.
        with self._lock:
            self._current.close()

    def _watch(self) -> None:
        while not self._is_closed.wait(_RENEWAL_SECONDS):
            with contextlib.suppress(Error):
                self.renew()
