"""Gives a controller its settings and its sampler."""

import math
import os
from typing import Any

from headrace import _native

from . import sampler as built_in
from ._sampler_host import SamplerHost
from ._server_info import ZMQServerInfo, connect_to
from .sampler import BaseSampler

TIMEOUT_VARIABLE = "TQ_CONTROLLER_GET_METADATA_TIMEOUT"
# While one call of a user's sampler runs, all other fetches wait.
_CALL_SECONDS_MAX = 30.0

_KINDS: dict[type, str] = {
    built_in.SequentialSampler: "Sequential",
    built_in.GRPOGroupNSampler: "Groups",
    built_in.RankAwareSampler: "RankAware",
    built_in.SeqlenBalancedSampler: "Balanced",
}


def number_from_environment(name: str) -> float | None:
    text = os.environ.get(name)
    try:
        return float(text) if text else None
    except ValueError:
        raise ValueError(f"{name} is {text!r}, which is not a number") from None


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


class Governor:
    """The one client that configures a controller. A user's sampler lives in its process."""

    def __init__(self, client: _native.Client) -> None:
        self.client = client
        self.sampling = _native.Sampling(client)

    @classmethod
    def claim(cls, controller: ZMQServerInfo, sampler: BaseSampler, polling_mode: bool) -> "Governor | None":
        """`None` if the controller has a live governor already."""
        governor = cls(connect_to(controller))
        try:
            if governor.sampling.govern().wait():
                governor._configure(sampler, polling_mode)
                return governor
        except BaseException:
            governor.close()
            raise
        governor.close()
        return None

    def set_sampler(self, sampler: BaseSampler) -> None:
        # An instance whose methods have been replaced is no longer the built-in sampler.
        kind = "Hosted" if any(map(callable, vars(sampler).values())) else _KINDS.get(type(sampler), "Hosted")
        sizes = [1 if kind == "Hosted" else getattr(sampler, name, 1) for name in ("n_samples_per_prompt", "dp_size")]
        # Those that wait behind a stalled call must have time left.
        call_seconds = min((number_from_environment(TIMEOUT_VARIABLE) or math.inf) / 2, _CALL_SECONDS_MAX)
        self.sampling.set_sampler(kind, sizes[0], sizes[1], call_seconds).wait()
        if kind == "Hosted":
            SamplerHost(self.sampling, sampler)

    def close(self) -> None:
        self.client.close()

    def _configure(self, sampler: BaseSampler, polling_mode: bool) -> None:
        reserved, timeout = map(number_from_environment, ("TQ_PRE_ALLOC_SAMPLE_NUM", TIMEOUT_VARIABLE))
        reserved_rows = 1 if reserved is None else int(reserved)
        self.sampling.configure(is_polling=bool(polling_mode), timeout=timeout, reserved_rows=reserved_rows).wait()
        self.set_sampler(sampler)
