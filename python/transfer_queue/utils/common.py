import functools
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from headrace import DeadlineError, _ray

_TRUE_WORDS = ("1", "true", "yes", "y", "on")


class _ThreadLimits(threading.local):
    """The limits in force. Coroutines may leave theirs in any order."""

    def __init__(self) -> None:
        self.active: list[int] = []
        self.callers_setting = 0


_limits = _ThreadLimits()


def get_placement_group(num_ray_actors: int, num_cpus_per_actor: float = 1) -> Any:
    """A Ray placement group with one bundle for each actor, spread over the nodes. It is ready on return."""
    import ray

    group = ray.util.placement_group([{"CPU": num_cpus_per_actor} for _ in range(num_ray_actors)], strategy="SPREAD")
    if not group.wait(_ray.START_SECONDS_MAX):
        ray.util.remove_placement_group(group)
        raise DeadlineError(
            f"Ray has found no room for {num_ray_actors} actors of {num_cpus_per_actor:g} CPUs each "
            f"in {_ray.START_SECONDS_MAX:g} s"
        )
    return group


def get_env_bool(env_key: str, default: bool = False) -> bool:
    value = os.environ.get(env_key)
    return default if value is None else value.strip().lower() in _TRUE_WORDS


@contextmanager
def limit_pytorch_auto_parallel_threads(target_num_threads: int | None = None, info: str = "") -> Iterator[None]:
    """Let torch use that many threads within the block, at most one for each core. `info` names the caller."""
    import torch

    if target_num_threads is not None and target_num_threads < 1:
        raise ValueError(f"{info or 'the caller'} asked for {target_num_threads} threads; at least 1 is needed")
    _default_thread_count()  # noted before any limit hides it
    cores = len(os.sched_getaffinity(0))
    limit = min(target_num_threads or cores, cores)
    active = _limits.active
    if not active:
        _limits.callers_setting = torch.get_num_threads()
    torch.set_num_threads(limit)
    active.append(limit)
    try:
        yield
    finally:
        del active[-1 - active[::-1].index(limit)]
        torch.set_num_threads(active[-1] if active else _limits.callers_setting)


@functools.cache
def _default_thread_count() -> int:
    import torch

    return torch.get_num_threads()


def __getattr__(name: str) -> int:
    # As a plain constant it would import torch with this module.
    if name == "DEFAULT_TORCH_NUM_THREADS":
        return _default_thread_count()
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
